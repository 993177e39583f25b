# One image for every service. From the repository's root:
#   docker build -f deploy/Dockerfile -t tensormill:0.1.0 .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/tensormill \
    && /opt/tensormill/bin/pip install --no-cache-dir -c /source/constraints.txt /source

FROM python:3.11-slim
COPY --from=build /opt/tensormill /opt/tensormill
RUN useradd --uid 10001 --create-home tensormill \
    && install -d -o tensormill -m 700 /data
ENV PATH=/opt/tensormill/bin:$PATH \
    TENSORMILL_DATA_DIR=/data
USER 10001
EXPOSE 8470 8471 8480
ENTRYPOINT ["tensormill"]
CMD ["serve", "--host", "0.0.0.0"]
