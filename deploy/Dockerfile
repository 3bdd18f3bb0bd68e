# From the repository's root: docker build -f deploy/Dockerfile -t headroom .
FROM python:3.12-slim
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 HEADROOM_DATA_DIR=/var/lib/headroom

COPY requirements.txt /tmp/
RUN pip install -r /tmp/requirements.txt
RUN --mount=target=/source pip install --no-deps /source \
    && useradd --system --create-home --home-dir /var/lib/headroom headroom

USER headroom
VOLUME /var/lib/headroom
EXPOSE 8000
ENTRYPOINT ["headroom"]
CMD ["serve", "--host", "0.0.0.0"]
