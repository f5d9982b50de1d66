"""One look at a cluster, for `doctor`, `setup` and `slurm`. Nothing here changes it."""

from base64 import b64decode
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from webhook.cluster.api import DEFAULT_NAMESPACE, Api, ApiError
from webhook.cluster.watch import collection_paths, pages
from webhook.core.inventory.nodes import Node, read_node
from webhook.core.inventory.sources import NODES, Source
from webhook.core.tree import Json, get
from webhook.tools.doctor import probes
from webhook.tools.doctor.facts import SURVEYED, Refusal, Survey, Unreadable
from webhook.tools.doctor.findings import Finding
from webhook.tools.doctor.gathering import gather
from webhook.tools.doctor.installation import Certificate, certificate_secret, our_hooks
from webhook.tools.doctor.report import examine

# Past the API server's 34 s for a write, so that a silent webhook is reported in its words.
_DRY_RUN_SECONDS = 40.0


def read_nodes(api: Api) -> list[Node]:
    return [read_node(fields) for fields in _list(api, NODES)]


def survey(api: Api, sources: Iterable[Source]) -> Survey:
    version = api.call("GET", "/version")["gitVersion"]
    served = frozenset(
        each["groupVersion"] for group in api.call("GET", "/apis")["groups"] for each in group["versions"]
    )

    def listing(source: Source) -> Iterator[Json]:
        try:
            yield from _list(api, source)
        except ApiError as error:
            raise Unreadable(f"list {source.resource}", _refusal(error)) from error

    return gather(listing, sources, served, version)


def diagnose(api: Api, namespace: str | None) -> list[tuple[str, Finding]]:
    found = survey(api, SURVEYED)
    # The webhook ignores its own namespace.
    namespace = namespace or ("default" if api.namespace == DEFAULT_NAMESPACE else api.namespace)
    return examine(found, _dry_runs(api, namespace, found.chip_resource()), _read_certificate(api, found))


def _dry_runs(api: Api, namespace: str, resource: str) -> probes.Answers:
    """Raises ApiError if there is no such namespace."""

    def create(job: Json) -> Json | Refusal:
        path = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        try:
            return api.call("POST", path, job, query={"dryRun": "All"}, timeout=_DRY_RUN_SECONDS)
        except ApiError as error:
            if error.status == 404:
                raise ApiError(404, f"{error.message}; name one that exists with --namespace") from error
            return _refusal(error)

    return probes.Answers(namespace, create(probes.PLAIN_JOB), create(probes.job_with_chips(resource)))


def _read_certificate(api: Api, found: Survey) -> Certificate | None:
    """None if the survey does not say where it is."""
    try:
        secret, hooks = certificate_secret(found), our_hooks(found)
    except Unreadable:
        return None
    if secret is None:
        return None
    try:
        data = api.call("GET", "/api/v1/namespaces/{}/secrets/{}".format(*secret.split("/")))
        chain = x509.load_pem_x509_certificates(b64decode(get(data, ("data", "tls.crt")) or ""))
    except ApiError as error:
        return Certificate(secret, _refusal(error))
    except ValueError:
        return Certificate(secret, Refusal(404, "tls.crt is missing, or is not PEM"))
    now = datetime.now(UTC)
    alternatives = (each.value for each in chain[0].extensions if isinstance(each.value, x509.SubjectAlternativeName))
    return Certificate(
        secret,
        days_left=(chain[0].not_valid_after_utc - now) / timedelta(days=1),
        names=tuple(name for each in alternatives for name in each.get_values_for_type(x509.DNSName)),
        distrusted_by=tuple(hook["name"] for hook in hooks if not _trusts(hook, chain, now)),
    )


def _trusts(hook: Json, chain: list[x509.Certificate], now: datetime) -> bool:
    try:
        bundle = x509.load_pem_x509_certificates(b64decode(hook["clientConfig"].get("caBundle") or ""))
    except ValueError:
        return False
    return any(_signed(each, ca) for ca in bundle if ca.not_valid_after_utc > now for each in chain)


def _signed(certificate: x509.Certificate, ca: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(ca)
    except ValueError, TypeError, InvalidSignature:
        return False
    return True


def _list(api: Api, source: Source) -> Iterator[Json]:
    for _, _, objects in pages(api, source, collection_paths(source), {**source.query}):
        yield from objects


def _refusal(error: ApiError) -> Refusal:
    """A cluster that cannot be reached or logged in to is unusable input, and not a finding."""
    if error.status in (0, 401):
        raise error
    return Refusal(error.status, error.message)
