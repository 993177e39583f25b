# Each service in a container of its own. docs/deploy.md has the steps.
name: tensormill

x-tensormill: &tensormill
  image: localhost/tensormill:0.1.0
  pull_policy: never
  restart: unless-stopped

x-stage: &stage
  <<: *tensormill
  environment:
    TENSORMILL_STAGE_TOKEN: ${STAGE_TOKEN:?set it in .env}
  networks: [stages]

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: tensormill
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}

services:
  gateway:
    <<: *tensormill
    command:
      - serve
      - --host=0.0.0.0
      - --port=8470
      - --grpc-port=8471
      - --no-worker
      - --stage=frontend=frontend:8480
      - --stage=optimizer=optimizer:8480
      - --stage=quantizer=quantizer:8480
      - --stage=codegen=codegen:8480
    environment:
      <<: *s3-keys
      AWS_ENDPOINT_URL: http://s3:8333
      TENSORMILL_BLOBS: s3://tensormill
      TENSORMILL_DATABASE: postgresql://tensormill:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/tensormill
      TENSORMILL_REDIS: redis://redis:6379
      TENSORMILL_STAGE_TOKEN: ${STAGE_TOKEN:?set it in .env}
    # Without TLS, tokens travel in the clear. So set that up before you publish these further.
    ports: ["127.0.0.1:8470:8470", "127.0.0.1:8471:8471"]
    networks: [default, stages, stores]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_started }
      bucket: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/healthz')"]
      interval: 10s
      start_period: 60s

  frontend:
    <<: *stage
    command: [stage, frontend, --listen=0.0.0.0:8480]

  optimizer:
    <<: *stage
    command: [stage, optimizer, --listen=0.0.0.0:8480]

  quantizer:
    <<: *stage
    command: [stage, quantizer, --listen=0.0.0.0:8480]

  codegen:
    <<: *stage
    command: [stage, codegen, --listen=0.0.0.0:8480]

  worker:
    <<: *tensormill
    command: [worker, "--server=http://gateway:8470"]
    environment:
      TENSORMILL_TOKEN: ${WORKER_TOKEN:-}

  redis:
    image: redis:8
    command: [redis-server, --save, "", --maxmemory, 1gb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped
    networks: [stores]

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: tensormill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    restart: unless-stopped
    networks: [stores]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tensormill]
      interval: 5s

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip=s3, -ip.bind=0.0.0.0, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment: *s3-keys
    restart: unless-stopped
    networks: [stores]
    volumes: ["s3:/data"]

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c]
    command:
      - |
        until printf 's3.bucket.create -name tensormill\ns3.bucket.list\n' |
          weed shell -master=s3:9333 | grep -q 'tensormill.*size'; do sleep 1; done
    networks: [stores]
    depends_on: [s3]

# The stage servers read users' files, so they can reach neither the stores nor the outside.
networks:
  stages: { internal: true }
  stores: { internal: true }

volumes:
  postgres:
  s3:
