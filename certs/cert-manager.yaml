# Lets cert-manager issue the serving certificate. Use it with cert-manager-values.yaml; see docs/install.md.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: toporoute-self-signed, namespace: toporoute-system}
spec:
  selfSigned: {}
---
# A CA of its own, so that a renewal of the serving certificate leaves caBundle alone.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: toporoute-ca, namespace: toporoute-system}
spec:
  isCA: true
  commonName: toporoute CA
  secretName: toporoute-ca
  duration: 43800h  # 5 years
  # A renewed CA keeps its key, and so still verifies the certificate being served.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: toporoute-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: toporoute-ca, namespace: toporoute-system}
spec:
  ca: {secretName: toporoute-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: toporoute, namespace: toporoute-system}
spec:
  secretName: toporoute-tls
  dnsNames: [toporoute.toporoute-system.svc]
  duration: 2160h  # 90 days
  renewBefore: 720h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {name: toporoute-ca}
