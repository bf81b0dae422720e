# A CA of its own, so that the caBundle stays the same when the serving certificate is renewed.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: metrics-server-self-signed, namespace: kube-system}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: metrics-server-ca, namespace: kube-system}
spec:
  isCA: true
  commonName: metrics-server-ca
  duration: 87600h
  secretName: metrics-server-ca
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: metrics-server-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: metrics-server-ca, namespace: kube-system}
spec:
  ca: {secretName: metrics-server-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: metrics-server-serving, namespace: kube-system}
spec:
  dnsNames: [metrics-server.kube-system.svc]
  secretName: metrics-server-serving
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {name: metrics-server-ca}
