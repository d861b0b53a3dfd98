# An autoscaling cluster for KubeRay 1.6 or later. Put in the image that you built from the Dockerfile beside this file.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: mel-ray
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}  # it runs the drivers, and no workers
    template:
      spec:
        containers:
          - name: head
            image: &image your-image
            env:
              # Tells jobs what the groups below can grow to. Keep the two alike.
              - name: MEL_RAY_NODE_TYPES
                value: "{gpu: {resources: {CPU: 12, GPU: 1, memory: 42949672960}, max_workers: 8}}"
            resources:
              limits: {cpu: "4", memory: 32Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: *image
              resources:
                limits: {cpu: "12", memory: 40Gi, nvidia.com/gpu: "1"}
