# boxcar as a KServe runtime, and a service that uses it. See docs/deployment.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: boxcar
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    # Most ONNX files are not detectors, so a service must name this runtime to get it.
    - {name: onnx, version: "1", autoSelect: false}
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: registry.example/boxcar:cpu # built from Dockerfile.cpu
      args: [serve]
      env:
        # KServe puts the storageUri's files in this folder. It must have one ONNX file.
        - {name: BOXCAR_MODEL, value: /mnt/models}
        - {name: BOXCAR_NAME, value: "{{.Name}}"} # the InferenceService's
        - {name: BOXCAR_LOG_FORMAT, value: json}
      securityContext: # on OpenShift, leave out the id
        runAsNonRoot: true
        runAsUser: 10001
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      ports: # Knative allows only one
        - {containerPort: 8000, protocol: TCP}
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      startupProbe: # allows ten minutes for the build
        httpGet: {path: /v2/health/ready, port: 8000}
        periodSeconds: 5
        failureThreshold: 120
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8000}
        periodSeconds: 2
        timeoutSeconds: 2
      livenessProbe: # a real inference
        exec:
          command: [boxcar, status, --check]
        periodSeconds: 30
        timeoutSeconds: 70
        failureThreshold: 4
      volumeMounts:
        - {name: cache, mountPath: /cache}
        - {name: shm, mountPath: /dev/shm}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: cache
      emptyDir: {}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: 1Gi}
    - name: tmp
      emptyDir: {}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: detect
spec:
  predictor:
    model:
      runtime: boxcar
      modelFormat: {name: onnx}
      protocolVersion: v2
      storageUri: pvc://boxcar-models/
