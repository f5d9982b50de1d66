"""Under Warn and Audit: the choices that Enforce would have taken away, which the finished object need not show."""

from webhook.core.decision import Violation
from webhook.core.inventory.snapshot import Facts
from webhook.core.placement.defaults import defaults_for
from webhook.core.placement.options import options_of
from webhook.core.policy.narrow import allowed_beside
from webhook.core.policy.spec import Policy
from webhook.core.reasons import Remarks
from webhook.core.render.words import choice_text
from webhook.core.text import shown
from webhook.core.workloads import podsets
from webhook.core.workloads.request import Workload


def would_drop(workload: Workload, policy: Policy, facts: Facts, reported: list[Violation]) -> list[Violation]:
    """Each rule is reported once, and for a workload and not again for what is made from it."""
    written, found = podsets.read(workload), []
    known = {each.rule for each in reported}
    for asked in written.templates:
        pods = podsets.pod_set(workload, written, asked)
        defaults = defaults_for(pods, policy)
        if (pods.earlier and workload.owner) or pods.is_child or not (pods.ask.wants_routing or defaults.wants_routing):
            continue
        choices = options_of(pods, defaults, facts, Remarks()).choices
        _, forbidden = allowed_beside(pods, written, choices, policy.rules)
        for key, rules in forbidden.items():
            for rule in dict.fromkeys(each for each in rules.values() if each not in known):
                choice = choice_text(key, tuple(value for value in rules if rules[value] == rule))
                what = f"{pods.template.name} may fall back to {choice}, which Enforce would drop"
                found.append(Violation(rule, f"policy {shown(policy.name)}, rule {rule}: {what}"))
    return found
