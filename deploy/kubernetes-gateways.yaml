# Gateways that split the cameras among them, for the Service in kubernetes.yaml.
# See docs/deployment.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: boxcar-gateway
spec:
  replicas: 2 # and BOXCAR_REPLICAS below
  serviceName: boxcar-gateway
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: boxcar-gateway}
  template:
    metadata:
      labels: {app: boxcar-gateway}
    spec:
      # Otherwise this Service would set BOXCAR_GATEWAY_PORT to a URL.
      enableServiceLinks: false
      securityContext: # on OpenShift, leave out the two ids
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: registry.example/boxcar:cpu # built from Dockerfile.cpu
          args: [gateway]
          env:
            - {name: BOXCAR_URL, value: "http://boxcar:8000"}
            - {name: BOXCAR_REPLICAS, value: "2"} # a pod's ordinal is the end of its name
            - {name: BOXCAR_STREAMS, value: /streams/streams.yaml}
            - {name: BOXCAR_LOG_FORMAT, value: json}
          envFrom: # BOXCAR_API_KEY, a sink such as BOXCAR_MQTT, and the cameras' passwords
            - secretRef: {name: boxcar-gateway}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: gateway, containerPort: 5000}
          resources:
            requests: {cpu: "2", memory: 1Gi}
          # Neither asks Triton, as a gateway that is restarted for that would only lose its tracks.
          readinessProbe:
            httpGet: {path: /live, port: gateway}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: gateway}
            periodSeconds: 30
            timeoutSeconds: 20
          volumeMounts:
            - {name: streams, mountPath: /streams, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: streams
          configMap: {name: boxcar-streams}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates: # each one's overlay, event store, snapshots and collected frames
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
# Headless, so that each has a name: boxcar-gateway-0.boxcar-gateway, and so on.
apiVersion: v1
kind: Service
metadata:
  name: boxcar-gateway
spec:
  clusterIP: None
  selector: {app: boxcar-gateway}
  ports:
    - {name: gateway, port: 5000, targetPort: gateway}
