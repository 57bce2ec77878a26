# docker compose up                      inferscope on port 8790; its log has the link that creates the admin
# docker compose --profile demo up       also a simulated fleet, on localhost:8791
# docker compose --profile vllm up       also vLLM and the DCGM exporter, watched on localhost:8792
# docker compose --profile scale up      also two collectors and VictoriaMetrics, shown on localhost:8793

x-inferscope: &inferscope
  build: .
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  # A tap's streams get 30 s to finish, and then the last scrapes are stored.
  stop_grace_period: 45s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Lets a target name an engine that runs on the Docker host.
  extra_hosts: ["host.docker.internal:host-gateway"]

x-gpus: &gpus
  resources:
    reservations:
      devices:
        - { driver: nvidia, count: all, capabilities: [gpu] }

x-collector: &collector
  <<: *inferscope
  profiles: [scale]
  depends_on: [victoria-metrics]
  # A collector listens on no port.
  healthcheck: { disable: true }

services:
  inferscope:
    <<: *inferscope
    ports: ["8790:8790"]
    volumes: ["data:/data"]

  demo:
    <<: *inferscope
    profiles: [demo]
    command: [demo, --public]
    environment: { INFERSCOPE_LISTEN: "0.0.0.0:8791" }
    ports: ["127.0.0.1:8791:8791"]
    volumes: ["demo-data:/data"]

  vllm-view:
    <<: *inferscope
    profiles: [vllm]
    command: [serve, --public, "vllm=vllm:8000", "vllm=dcgm-exporter:9400"]
    depends_on: [vllm, dcgm-exporter]
    environment: { INFERSCOPE_LISTEN: "0.0.0.0:8792" }
    ports: ["127.0.0.1:8792:8792"]
    volumes: ["vllm-view-data:/data"]

  vllm:
    profiles: [vllm]
    image: vllm/vllm-openai:${VLLM_VERSION:-v0.35.0}
    command: ["${VLLM_MODEL:-Qwen/Qwen3-0.6B}"]
    environment: [HF_TOKEN]
    ipc: host
    deploy: *gpus
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/root/.cache/huggingface"]

  dcgm-exporter:
    profiles: [vllm]
    image: nvcr.io/nvidia/k8s/dcgm-exporter:4.4.2-4.7.1-ubuntu22.04
    # Its default reads the GPUs only every 30 s.
    environment: { DCGM_EXPORTER_INTERVAL: "5000" }
    cap_add: [SYS_ADMIN]
    deploy: *gpus

  scale-view:
    <<: *inferscope
    profiles: [scale]
    command: [serve, --store, "http://victoria-metrics:8428"]
    depends_on: [victoria-metrics]
    environment: { INFERSCOPE_LISTEN: "0.0.0.0:8793" }
    ports: ["8793:8793"]
    volumes: ["scale-view-data:/data"]

  collector-0:
    <<: *collector
    command: [collect, --config, /etc/inferscope.toml, --store, "http://victoria-metrics:8428", --shard, 0/2]
    volumes: ["collector-0-data:/data", "./deploy/fleet.toml:/etc/inferscope.toml:ro"]

  collector-1:
    <<: *collector
    command: [collect, --config, /etc/inferscope.toml, --store, "http://victoria-metrics:8428", --shard, 1/2]
    volumes: ["collector-1-data:/data", "./deploy/fleet.toml:/etc/inferscope.toml:ro"]

  victoria-metrics:
    profiles: [scale]
    image: victoriametrics/victoria-metrics:v1.136.0
    command: [-storageDataPath=/storage, -retentionPeriod=24]
    restart: unless-stopped
    volumes: ["metrics:/storage"]

volumes:
  data:
  demo-data:
  vllm-view-data:
  models:
  scale-view-data:
  collector-0-data:
  collector-1-data:
  metrics:
