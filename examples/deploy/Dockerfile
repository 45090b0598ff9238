# Build it from the repository's root: docker build -f examples/deploy/Dockerfile -t gateway .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
COPY pyproject.toml README.md pytest_gateway.py ./
COPY gateway gateway
# Add your agents' dependencies to this line.
RUN uv venv /opt/gateway && uv pip install --python /opt/gateway --compile-bytecode ".[postgres]"

FROM python:3.11-slim
COPY --from=build /opt/gateway /opt/gateway
COPY examples/deploy/gateway.toml /etc/gateway/gateway.toml
# The default SQLite store is made in the working directory.
RUN install -d -o 10001 -g 10001 /var/lib/gateway
WORKDIR /var/lib/gateway
USER 10001:10001
ENV PATH=/opt/gateway/bin:$PATH
ENV GATEWAY_HOST=0.0.0.0
ENV GATEWAY_LOG_FORMAT=json
ENV PORT=8088
EXPOSE 8088
HEALTHCHECK CMD ["python", "-c", "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/readiness' % os.environ['PORT'])"]
# In this form no shell stands between the container's signals and the gateway.
ENTRYPOINT ["gateway"]
CMD ["serve", "/etc/gateway/gateway.toml"]
