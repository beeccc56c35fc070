# A Ray cluster that grows from no GPU node to eight, and the service beside it.
# It needs the KubeRay operator, and the Secret and the volume claims that docs/clusters.md lists.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: depthsweep
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 300
    env: &ray-variables
      - {name: RAY_AUTH_MODE, value: token}
      - name: RAY_AUTH_TOKEN
        valueFrom: {secretKeyRef: {name: depthsweep, key: ray-token}}
      - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
      - {name: RAY_USAGE_STATS_REPORT_URL, value: "disabled:"}
      - {name: RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO, value: "1"} # CPU trials see no GPU.
  headGroupSpec:
    rayStartParams: {num-cpus: "0", include-dashboard: "false", node-manager-port: "6380"}
    template:
      spec:
        containers:
          - name: ray
            image: &image registry.example.com/depthsweep:latest
            # KubeRay runs this before Ray, which then does not ask which cloud it is on.
            args: ["echo 'provider: {type: local}' >~/ray_bootstrap_config.yaml"]
            env: *ray-variables
            resources: {limits: {cpu: 2, memory: 8Gi}}
            # KubeRay's own probes need Ray's dashboard agent, which the image lacks.
            readinessProbe: &ready {tcpSocket: {port: 6380}, periodSeconds: 5}
            livenessProbe: &alive {tcpSocket: {port: 6380}, periodSeconds: 5, failureThreshold: 60}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {node-manager-port: "6380"}
      template:
        spec:
          securityContext: {fsGroup: 1000}
          containers:
            - name: ray
              image: *image
              env: *ray-variables
              readinessProbe: *ready
              livenessProbe: *alive
              resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}}
              volumeMounts: [{name: storage, mountPath: /storage}]
          volumes:
            - {name: storage, persistentVolumeClaim: {claimName: depthsweep-storage}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: depthsweep
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: depthsweep}}
  template:
    metadata: {labels: {app: depthsweep}}
    spec:
      securityContext: {fsGroup: 1000}
      enableServiceLinks: false # They would be read as DEPTHSWEEP_ settings.
      terminationGracePeriodSeconds: 90
      containers:
        - name: service
          image: registry.example.com/depthsweep:latest
          args: [depthsweep, serve, --host=0.0.0.0]
          env:
            - {name: DEPTHSWEEP_RAY_ADDRESS, value: "depthsweep-head-svc:6379"}
            - {name: DEPTHSWEEP_STORAGE, value: /storage}
            - name: DEPTHSWEEP_TOKEN
              valueFrom: {secretKeyRef: {name: depthsweep, key: token}}
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: depthsweep, key: ray-token}}
          readinessProbe: {httpGet: {path: /readyz, port: 8000}, timeoutSeconds: 10}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: storage, mountPath: /storage}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: depthsweep-state}}
        - {name: storage, persistentVolumeClaim: {claimName: depthsweep-storage}}
