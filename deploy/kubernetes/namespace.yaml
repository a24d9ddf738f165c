apiVersion: v1
kind: Namespace
metadata:
  name: offcpud
  labels:
    # The stricter Pod Security levels forbid hostPID, host paths and added capabilities.
    pod-security.kubernetes.io/enforce: privileged
