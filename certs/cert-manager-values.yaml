# Chart values that go with cert-manager.yaml. The webhook then has no right to any Secret, or to caBundle.
certificate:
  existingSecret: toporoute-tls
  injectCaFrom: toporoute-system/toporoute
