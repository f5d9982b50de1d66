import json
import re
import subprocess
import tomllib
from functools import partial
from pathlib import Path

import pytest
import urllib3
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from prometheus_client import CollectorRegistry, generate_latest, start_http_server

from manifests.render import CHART, INSTALL, install_yaml, render
from sandbox.processes import Process, free_port, listening
from sandbox.programs import program
from sandbox.waiting import wait_for
from webhook.server.admission import Answer
from webhook.server.metrics import Page, Recorder
from webhook.tools.gauges import Gauges

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def objects(*options):
    return {obj["kind"]: obj for obj in yaml.safe_load_all(render(*options)) if obj}


def rights(found):
    rules = found["ClusterRole"]["rules"] + found["Role"]["rules"]
    return {(verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}


def container(found):
    return found["Deployment"]["spec"]["template"]["spec"]["containers"][0]


def hooks(found):
    return found["MutatingWebhookConfiguration"]["webhooks"] + found["ValidatingWebhookConfiguration"]["webhooks"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_install_yaml_is_what_the_chart_renders():
    assert INSTALL.read_text() == install_yaml(), "run `python -m manifests.render`"


def test_renders_are_identical_and_leave_certificates_to_the_webhook():
    assert render() == render()
    assert "Secret" not in objects()
    assert [list(hook["clientConfig"]) for hook in hooks(objects())] == [["service"]] * 3


def test_the_chart_passes_helm_lint_and_carries_the_projects_version():
    run(program("helm"), "lint", "--strict", "--kube-version=1.34.0", CHART)
    assert container(objects())["image"] == f"toporoute:{PROJECT['version']}"


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("webhook.failurePolicy=Maybe", "failurePolicy"),
        ("webhook.timeoutSeconds=31", "timeoutSeconds"),
        ("replica=3", "replica"),
        ("mode=dry", "mode"),
        ("certificate.injectCaFrom=a/b", "needs certificate.existingSecret"),
    ],
)
def test_a_wrong_value_is_refused_by_name(value, complaint):
    with pytest.raises(ValueError, match=complaint):
        render(f"--set={value}")


def test_webhook_values_reach_every_hook_and_its_own_namespace_stays_excluded():
    found = objects(
        "--namespace=other",
        "--set=webhook.failurePolicy=Ignore,webhook.timeoutSeconds=5",
        "--set=webhook.excludedNamespaces={a}",
    )
    for hook in hooks(found):
        assert (hook["failurePolicy"], hook["timeoutSeconds"]) == ("Ignore", 5)
        assert hook["namespaceSelector"]["matchExpressions"][0]["values"] == ["a", "other"]
        assert hook["clientConfig"]["service"]["namespace"] == "other"


def test_turning_rescue_off_takes_away_its_rights():
    found = objects("--set=rescue.enabled=false")
    assert "--rescue-after=0" in container(found)["args"]
    lost = {("delete", "pods")}
    assert rights(objects()) - rights(found) == lost


def test_with_cert_manager_the_webhook_reads_its_mount_and_can_write_no_secret_or_bundle():
    found = objects(f"--values={ROOT / 'certs/cert-manager-values.yaml'}")
    *_, issued = yaml.safe_load_all((ROOT / "certs/cert-manager.yaml").read_text())
    volumes = found["Deployment"]["spec"]["template"]["spec"]["volumes"]
    assert volumes[-1]["secret"]["secretName"] == issued["spec"]["secretName"]
    assert "--cert-dir=/certs" in container(found)["args"]
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        source = found[kind]["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        assert source == "{namespace}/{name}".format(**issued["metadata"])
    assert not {
        (verb, resource)
        for verb, resource in rights(found)
        if resource == "secrets" or (verb == "patch" and "webhook" in resource)
    }


def test_monitoring_objects_come_only_when_asked_for():
    found = objects("--set=monitoring.serviceMonitor=true,monitoring.prometheusRule=true,monitoring.labels.team=a")
    assert set(found) - set(objects()) == {"ServiceMonitor", "PrometheusRule"}
    assert found["PrometheusRule"]["spec"] == yaml.safe_load((CHART / "alerts.yaml").read_text())
    assert found["ServiceMonitor"]["metadata"]["labels"]["team"] == "a"


def test_alerts_the_dashboard_and_the_manual_name_only_metrics_that_are_served():
    recorder = Recorder()
    recorder.answered("mutate", Answer(b"", "Job", "patched", ("1",), (("a", "b", "Warn"),)), 0.1)
    recorder.count("shadow", "Job", "deny")
    recorder.snapshot_age(0)
    recorder.certificate_expiry(1)
    served, alerts, manual = (
        set(re.findall(r"toporoute_\w+", text))
        for text in (
            generate_latest(Page(recorder, lambda: Gauges(0, 0, {("2x4", "idle"): 8}))).decode(),
            (CHART / "alerts.yaml").read_text() + (CHART / "dashboard.json").read_text(),
            (ROOT / "docs/operations.md").read_text(),
        )
    )
    assert alerts and alerts <= served
    assert manual == {name for name in served if not name.endswith(("_bucket", "_count", "_sum", "_created"))}


def test_the_dashboard_is_shipped_when_asked_for():
    shipped = objects("--set=monitoring.dashboard=true")["ConfigMap"]
    assert (shipped["metadata"]["labels"]["grafana_dashboard"], "ConfigMap" in objects()) == ("1", False)
    assert shipped["data"]["toporoute.json"] == (CHART / "dashboard.json").read_text()


def test_prometheus_loads_the_alerts_and_has_data_for_every_query_of_the_dashboard(tmp_path):
    recorder, registry, port = Recorder(), CollectorRegistry(), free_port()
    recorder.answered("mutate", Answer(b"", "Job", "patched", ("1",), (("a", "b", "Warn"),), would="deny"), 0.1)
    registry.register(Page(recorder, lambda: Gauges(1, 1, {("2x4", "idle"): 8, ("2x4", "borrowed"): 8})))
    exporter, _ = start_http_server(0, "127.0.0.1", registry)
    scraped = {"job_name": "toporoute", "static_configs": [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]}
    often = dict.fromkeys(("scrape_interval", "evaluation_interval"), "200ms")
    config = {"global": often, "rule_files": [str(CHART / "alerts.yaml")], "scrape_configs": [scraped]}
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config))

    def answers(query):
        fields = {"query": query.replace("$__rate_interval", "5m")}
        answer = urllib3.request("GET", f"http://127.0.0.1:{port}/api/v1/query", fields=fields)
        return answer.status == 200 and answer.json()["data"]["result"]

    command = [program("prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
    with exporter, Process(command, tmp_path / "prometheus.log", cwd=tmp_path) as prometheus:
        prometheus.wait_until(lambda: listening(port) and answers('ALERTS{alertname=~".*BesideRoom"}'), "the alert")
        for panel in json.loads((CHART / "dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                wait_for(partial(answers, target["expr"]), target["expr"])
        exporter.shutdown()


def test_in_shadow_mode_no_hook_can_block_and_no_workload_can_be_written_to():
    found = objects("--set=mode=shadow,webhook.failurePolicy=Fail")
    assert {hook["failurePolicy"] for hook in hooks(found)} == {"Ignore"}
    assert "--shadow" in container(found)["args"]
    written = {resource for verb, resource in rights(found) if verb not in ("get", "list", "watch")}
    assert written == {"secrets", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"}


def test_the_workflows_pass_actionlint():
    run(program("actionlint"), *(ROOT / ".github/workflows").iterdir())


def test_the_image_pins_each_dependency_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, PROJECT["dependencies"]):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
