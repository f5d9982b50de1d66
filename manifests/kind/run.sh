#!/bin/sh
# Builds the image, installs it on a new kind cluster, runs tests/kind there, and removes the cluster.
# Needs docker, kind, kubectl and the project's .venv.
set -eu
cd "$(dirname "$0")/../.."

for tool in docker kind kubectl; do
  command -v "$tool" >/dev/null || { echo "make kind needs $tool on PATH: install it first" >&2; exit 2; }
done

name="toporoute-$$"
image=$(sed -n 's/^ *image: "\(.*\)"$/\1/p' manifests/install.yaml)
docker build --tag "$image" .

# A kubeconfig of its own, so that nothing here can reach the caller's current cluster.
scratch=$(mktemp -d)
export KUBECONFIG="$scratch/kubeconfig"
finish() {
  [ "$1" -eq 0 ] || kubectl logs --namespace toporoute-system --selector app.kubernetes.io/name=toporoute --tail 100 || true
  kind delete cluster --name "$name"
  rm -rf "$scratch"
}
trap 'finish $?' EXIT
trap 'exit 130' INT TERM

kind create cluster --name "$name" --config manifests/kind/cluster.yaml --wait 3m
kind load docker-image "$image" --name "$name"
kubectl wait nodes --all --for condition=Ready --timeout 3m
for node in $(kubectl get nodes --selector cloud.google.com/gke-tpu-topology --output name); do
  kubectl patch "$node" --subresource status --type merge \
    --patch '{"status": {"capacity": {"google.com/tpu": "4"}, "allocatable": {"google.com/tpu": "4"}}}'
done

kubectl apply --filename manifests/install.yaml
kubectl rollout status deployment/toporoute --namespace toporoute-system --timeout 3m
TOPOROUTE_KIND_KUBECONFIG="$KUBECONFIG" .venv/bin/pytest tests/kind
