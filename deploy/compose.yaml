# Run `deploy/make-credentials.sh deploy/credentials` first, or put your own three files there.
name: quantd

services:
  quantd:
    image: quantd:cpu
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/docker/Dockerfile
      target: cpu
    ports:
      - ${QUANTD_PUBLISH:-127.0.0.1:50051}:50051
    environment:
      QUANTD_TLS_CERT: /run/secrets/tls.crt
      QUANTD_TLS_KEY: /run/secrets/tls.key
      QUANTD_TOKEN_FILE: /run/secrets/token
      QUANTD_GRACE_PERIOD: "30"
    secrets: [tls.crt, tls.key, token]
    # The memory budget follows from this.
    mem_limit: 4g
    stop_grace_period: 35s
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]

secrets:
  tls.crt:
    file: credentials/tls.crt
  tls.key:
    file: credentials/tls.key
  token:
    file: credentials/token
