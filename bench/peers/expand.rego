# The plain expansion, as an OPA admission policy: each listed label leaves the nodeSelector and becomes
# a required In, and preferred terms carry the order. It validates nothing and reads no cluster state.
package system

topology := "cloud.google.com/gke-tpu-topology"

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"uid": input.request.uid,
		"allowed": true,
		"patchType": "JSONPatch",
		"patch": base64.encode(json.marshal(patch)),
	},
}

workload := input.request.object

templates := [{"path": "", "pod": workload}] if input.request.kind.kind == "Pod"

templates := [{"path": sprintf("/spec/replicatedJobs/%d/template/spec/template", [i]), "pod": job.template.spec.template} |
	some i, job in workload.spec.replicatedJobs
] if {
	input.request.kind.kind == "JobSet"
}

patch := [operation |
	some template in templates
	lists := merged(template.pod)
	count(lists) > 0
	some operation in operations(template, lists)
]

default inherited := {}

inherited := asked(workload.metadata.annotations) if input.request.kind.kind == "JobSet"

# The object's own annotations leave a CPU head alone.
wanted(pod) := object.union(inherited, own(pod)) if {
	pod.spec.nodeSelector[topology]
} else := own(pod)

own(pod) := asked(object.get(pod, ["metadata", "annotations"], {}))

asked(annotations) := object.union(
	{topology: split(listed, "|") | listed := annotations["toporoute.dev/topology"]},
	{key: split(listed, "|") |
		some constraint in split(annotations["toporoute.dev/node-constraints"], ",")
		[key, listed] := split(trim_space(constraint), "=")
	},
)

merged(pod) := {key: array.concat(baseline, [value | some value in values; not value in baseline]) |
	some key, values in wanted(pod)
	baseline := [value | value := pod.spec.nodeSelector[key]]
}

operations(template, lists) := array.concat(
	[{"op": "remove", "path": concat("", [template.path, "/spec/nodeSelector/", replace(key, "/", "~1")])} |
		some key, _ in lists
		template.pod.spec.nodeSelector[key]
	],
	[{"op": "add", "path": concat("", [template.path, "/spec/affinity"]), "value": affinity(lists)}],
)

affinity(lists) := {"nodeAffinity": {
	"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [
	{"key": key, "operator": "In", "values": values} |
		some key, values in lists
	]}]},
	"preferredDuringSchedulingIgnoredDuringExecution": [{
		"weight": bits.rsh(100, rank),
		"preference": {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]},
	} |
		some key, values in lists
		some rank, value in values
	],
}}
