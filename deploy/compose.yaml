# Headroom with PostgreSQL, Redis and TLS. docs/deployment.md says what it needs beside it.
name: headroom

x-headroom: &headroom
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    HEADROOM_PUBLIC_URL: ${HEADROOM_PUBLIC_URL:?set it in deploy/.env}
    HEADROOM_MAIL_URL: ${HEADROOM_MAIL_URL:-}
    DATABASE_URL: postgres://headroom@postgresql/headroom
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    CELERY_BROKER_URL: redis://redis/0
  volumes:
    - data:/var/lib/headroom
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_started
  init: true
  restart: unless-stopped

services:
  migrate:
    <<: *headroom
    command: [migrate, --no-link]
    depends_on:
      postgresql:
        condition: service_healthy
    restart: "no"

  web:
    <<: *headroom
    command: [web, --host, 0.0.0.0, --workers, "2"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s

  worker:
    <<: *headroom
    command: [worker]

  beat:
    <<: *headroom
    command: [beat]

  proxy:
    image: nginx:1.28
    command:
      - sh
      - -c
      - sed s/127.0.0.1:8000/web:8000/ /headroom.conf > /etc/nginx/conf.d/default.conf && exec nginx -g 'daemon off;'
    volumes:
      - ./nginx.conf:/headroom.conf:ro
      - ./tls:/etc/headroom/tls:ro
    ports:
      - "80:80"
      - "443:443"
    depends_on:
      web:
        condition: service_healthy
        restart: true
    restart: unless-stopped

  postgresql:
    image: postgres:17
    environment:
      POSTGRES_USER: headroom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes:
      - postgresql:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, headroom]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7
    # Every task is periodic, so nothing in the broker is worth keeping.
    command: [redis-server, --save, ""]
    restart: unless-stopped

volumes:
  data:
  postgresql:
