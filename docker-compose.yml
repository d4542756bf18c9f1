# BOXCAR_MODEL=/models/yours.onnx docker compose --profile gpu up     (or --profile cpu)
# Add --profile monitoring for Prometheus and Grafana.
#
# ./models is mounted as /models. Without BOXCAR_MODEL, DETR-ResNet-50 is downloaded.
# It and every flag of `boxcar serve` can go in boxcar.env, as BOXCAR_MAX_BATCH=8,
# BOXCAR_STREAMS=/models/streams.yaml, BOXCAR_API_KEY=... and so on.

x-boxcar: &boxcar
  restart: unless-stopped
  user: "10001"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    BOXCAR_GATEWAY: "1"
  depends_on: [redis]
  networks:
    default: {aliases: [boxcar]} # for Prometheus, whichever profile runs
  env_file:
    - path: boxcar.env
      required: false
    - deploy/compose.env
  ports:
    - ${BOXCAR_PUBLISH_GATEWAY:-127.0.0.1}:5000:5000
    - ${BOXCAR_PUBLISH:-127.0.0.1}:8000:8000
    - ${BOXCAR_PUBLISH:-127.0.0.1}:8001:8001
    - ${BOXCAR_PUBLISH:-127.0.0.1}:8002:8002
  volumes:
    - ${BOXCAR_MODELS:-./models}:/models:ro
    - cache:/cache # downloads, builds, TensorRT engines and changes to streams
  shm_size: 1g # every tensor between the steps crosses /dev/shm
  ulimits:
    stack: 536870912 # Triton puts twice a form-encoded upload on the stack
  stop_grace_period: 45s
  healthcheck:
    test: [CMD, boxcar, status, --check] # a real inference; Triton's own routes miss a dead step
    interval: 30s
    timeout: 70s
    start_period: 30m

x-gpu: &gpu
  profiles: [gpu]
  image: boxcar:gpu
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

services:
  # It runs once. If the GPU or its driver is too old, it says so, and the server is never started.
  gpu-check:
    <<: *gpu
    pull_policy: build
    build:
      context: .
      args:
        TRITON_TAG: ${TRITON_TAG:-26.07}
    restart: "no"
    shm_size: 1g
    command: [doctor, --require, gpu]
    healthcheck: {disable: true}

  gpu:
    <<: [*gpu, *boxcar]
    pull_policy: never # it is the image that gpu-check builds
    command: [serve, --device, gpu]
    depends_on:
      gpu-check: {condition: service_completed_successfully}
      redis: {condition: service_started}

  cpu:
    <<: *boxcar
    profiles: [cpu]
    image: boxcar:cpu
    read_only: true # not for the GPU, where NVIDIA's entry point links in CUDA for an older driver
    tmpfs: ["/tmp:mode=1777"] # sockets, and the copy of each model that is being served
    pull_policy: build
    build:
      context: .
      dockerfile: Dockerfile.cpu

  redis:
    image: redis:8-alpine
    profiles: [gpu, cpu]
    restart: unless-stopped
    ports:
      - 127.0.0.1:${BOXCAR_REDIS_PORT:-16379}:6379 # no password; 6379 is left to the host's own
    volumes:
      - events:/data
    healthcheck:
      test: [CMD, redis-cli, ping]

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    env_file:
      - path: boxcar.env # for the gateway's key, which Prometheus takes only from a file
        required: false
    entrypoint:
      - sh
      - -c
      - >-
        printf %s "$${BOXCAR_API_KEY:-none}" > /tmp/boxcar-key &&
        exec prometheus --config.file=/etc/boxcar/prometheus.yml --storage.tsdb.path=/prometheus
        --storage.tsdb.retention.time=30d --storage.tsdb.retention.size=4GB
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/monitoring:/etc/boxcar:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    depends_on: [prometheus]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # to view
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/boxcar.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/monitoring/grafana:/etc/grafana/provisioning:ro

volumes:
  cache:
  events:
  metrics:
