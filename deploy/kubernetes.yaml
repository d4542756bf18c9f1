# Replicas of boxcar, scaled by how many requests wait for a detector. See docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: boxcar
spec:
  # An update stops an old pod before it starts a new one, so it needs no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  progressDeadlineSeconds: 2700 # the startup probe's half an hour, and time to pull the image
  selector:
    matchLabels: {app: boxcar}
  template:
    metadata:
      labels: {app: boxcar}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      # Otherwise the Service named boxcar would set BOXCAR_* variables of its own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext: # on OpenShift, leave out the two ids
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: boxcar
          image: registry.example/boxcar:gpu # built from the Dockerfile
          env:
            - {name: BOXCAR_MODEL, value: /models/detector.onnx}
            - {name: BOXCAR_DEVICE, value: gpu}
            - {name: BOXCAR_LOG_FORMAT, value: json}
          securityContext:
            # The root stays writable, as NVIDIA's entry point links in CUDA for an older driver.
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          resources:
            requests: {cpu: "8", memory: 8Gi}
            # boxcar fits its steps to the CPU limit.
            limits: {cpu: "8", memory: 8Gi, nvidia.com/gpu: 1}
          startupProbe: # allows half an hour for a TensorRT plan
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe: # a real inference; boxcar restarts Triton itself well before this gives up
            exec:
              command: [boxcar, status, --check]
            periodSeconds: 30
            timeoutSeconds: 70
            failureThreshold: 4
          lifecycle:
            preStop: # until the Service has stopped sending requests here
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: boxcar-models, readOnly: true}
        - name: cache # a shared volume here lets new replicas reuse the plan
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: boxcar
spec:
  selector: {app: boxcar}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: boxcar
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: boxcar}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric:
          name: nv_inference_pending_request_count
        target: {type: AverageValue, averageValue: "16"}
