"""A RayCluster of one group, and what its operator would make of it. The operator itself is not run."""

from collections.abc import Iterator

from sandbox.client import Object
from sandbox.workloads import pod_spec
from webhook.core.workloads.kinds import BY_NAME

RAY_CLUSTER = BY_NAME["RayCluster"]


def ray_cluster(metadata: Object, template: Object, hosts: int) -> Object:
    group = {"groupName": "workers", "replicas": 1, "numOfHosts": hosts, "template": template}
    spec = {"headGroupSpec": {"template": {"spec": pod_spec(accelerator=None, chips=0)}}, "workerGroupSpecs": [group]}
    return {"apiVersion": RAY_CLUSTER.api_version, "kind": RAY_CLUSTER.name, "metadata": metadata, "spec": spec}


def workers_of(stored: Object) -> Iterator[Object]:
    (group,), own = stored["spec"]["workerGroupSpecs"], stored["metadata"]
    template = group["template"]
    owner = {"apiVersion": stored["apiVersion"], "kind": stored["kind"], "name": own["name"], "uid": own["uid"]}
    labels = dict(zip(RAY_CLUSTER.group_labels, (own["name"], "workers-0"), strict=True))
    for index in range(group["numOfHosts"]):
        metadata = template["metadata"] | {
            "name": f"{own['name']}-{index}",
            "namespace": own["namespace"],
            "labels": template["metadata"]["labels"] | labels,
            "ownerReferences": [owner | {"controller": True}],
        }
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
