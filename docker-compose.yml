# blocksieve on ScyllaDB, fed by the synthetic network. Ports are published on loopback only.
#
#   docker compose up --build                      the service, at http://127.0.0.1:2490
#   docker compose --profile load run --rm load    a load test against it
#   docker compose --profile monitoring up         and Grafana, at http://127.0.0.1:3000
#
# The tokens here are for trying it out. Set BLOCKSIEVE_TOKEN, and change the one in
# deploy/prometheus.yml, before anyone else can reach it.
name: blocksieve

x-blocksieve: &blocksieve
  image: blocksieve:local
  pull_policy: never

services:
  scylla:
    image: scylladb/scylla:2026.2
    command: --smp 1 --memory 2G --overprovisioned 1 --developer-mode 1
    volumes: [scylla:/var/lib/scylla]
    healthcheck:
      test: [CMD-SHELL, "cqlsh $$(hostname -i) -e 'DESCRIBE KEYSPACES'"]
      interval: 5s
      timeout: 10s
      retries: 40

  migrate:
    <<: *blocksieve
    # Here alone: several services that build one tag race each other.
    build: .
    command: migrate --store scylla://scylla:9042/blocksieve --replication-factor 1
    depends_on:
      scylla: {condition: service_healthy}

  stream:
    <<: *blocksieve
    command: simulate --listen 0.0.0.0:6008

  blocksieve:
    <<: *blocksieve
    command: serve --listen 0.0.0.0:2490
    environment:
      BLOCKSIEVE_STORE: scylla://scylla:9042/blocksieve
      BLOCKSIEVE_STREAM: ws://stream:6008/subscribe
      BLOCKSIEVE_CURSOR: "0"
      # The synthetic stream begins at its first event, and there is nothing to backfill.
      BLOCKSIEVE_STRICT: "false"
      BLOCKSIEVE_ADVERTISE: http://blocksieve:2490
      BLOCKSIEVE_TOKENS: "${BLOCKSIEVE_TOKEN:-local-demo-token}:check,mutes,write,investigate,admin;local-metrics-token:metrics"
    ports: ["127.0.0.1:2490:2490"]
    volumes: [gate:/data]
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:2490/readyz"]
      interval: 2s
      retries: 60
    depends_on:
      migrate: {condition: service_completed_successfully}
      stream: {condition: service_started}

  load:
    <<: *blocksieve
    profiles: [load]
    command: load --server http://blocksieve:2490
    environment:
      BLOCKSIEVE_TOKEN: ${BLOCKSIEVE_TOKEN:-local-demo-token}
    depends_on:
      blocksieve: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/dashboards/dashboard.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/datasource.yml:ro
      - ./deploy/grafana/dashboard.json:/var/lib/dashboards/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  scylla:
  gate:
