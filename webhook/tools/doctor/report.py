"""All the checks, in the order that they are shown."""

from webhook.tools.doctor import installation, probes, queues
from webhook.tools.doctor.dynamic_slicing import dynamic_slicing
from webhook.tools.doctor.facts import JOBSET, KUEUE, Survey
from webhook.tools.doctor.findings import Finding, as_far_as_readable


def examine(
    survey: Survey, answers: probes.Answers, certificate: installation.Certificate | None
) -> list[tuple[str, Finding]]:
    checks = {
        "routing": probes.routing(survey, answers),
        "certificate": installation.certificate(survey, certificate),
        "webhook order": installation.order(survey),
        "Warden": probes.warden(survey, answers),
        KUEUE.title: queues.version(survey, KUEUE),
        JOBSET.title: queues.version(survey, JOBSET),
        "flavors": queues.flavors(survey),
        "dynamic slicing": dynamic_slicing(survey),
    }
    return [(name, finding) for name, check in checks.items() for finding in as_far_as_readable(check)]
