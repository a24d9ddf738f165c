apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: offcpud
resources:
  - namespace.yaml
  - daemonset.yaml
images:
  # Add `newName` with the registry that you pushed the image to.
  - name: offcpud
    newTag: 0.1.0
