apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: offcpud
  labels:
    app.kubernetes.io/name: offcpud
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: offcpud
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: offcpud
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9747"
    spec:
      # offcpud records what its PID namespace can see.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: offcpud
          image: offcpud
          args:
            - serve
            - --listen=0.0.0.0:9747
            - --token-file=/etc/offcpud/secret/token
          ports:
            - name: http
              containerPort: 9747
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            # No CPU limit: a throttled recorder loses stacks just when the node is busiest.
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            # Kubernetes gives added capabilities to root only.
            runAsUser: 0
            allowPrivilegeEscalation: true # Implied by SYS_ADMIN.
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The runtimes' default profiles hide other containers' files in /proc.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add:
                - BPF # Loads the programs.
                - PERFMON # Attaches them.
                - SYS_ADMIN # Opens perf events on Debian and Ubuntu, and is dropped after that.
                - SYS_PTRACE # Reads other processes' mappings and stacks.
                - DAC_READ_SEARCH # Reads their binaries.
                - CHECKPOINT_RESTORE # Opens binaries that were deleted or replaced.
                - SYS_RESOURCE # Raises the limit on locked memory, which holds BPF maps on Linux 5.10.
                - SYS_NICE # Lets the threads that read the kernel's buffers run at nice -10.
                - SYSLOG # Reads the kernel's symbols.
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
            - {name: history, mountPath: /var/lib/offcpud}
            - {name: token, mountPath: /etc/offcpud/secret, readOnly: true}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pod-names
          hostPath: {path: /var/log/pods, type: Directory}
        - name: history
          hostPath: {path: /var/lib/offcpud, type: DirectoryOrCreate}
        - name: token
          secret: {secretName: offcpud, defaultMode: 0400}
