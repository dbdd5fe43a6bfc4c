# docker compose run --rm gate
services:
  gate:
    build:
      context: .
      additional_contexts:
        tapdiff: ${TAPDIFF_CHECKOUT:-../..} # tapdiff is not on PyPI
      dockerfile_inline: |
        FROM python:3.12-slim
        RUN --mount=from=tapdiff,target=/source,rw python -m venv /opt/tapdiff \
            && /opt/tapdiff/bin/pip install /source && ln -s /opt/tapdiff/bin/tapdiff /usr/local/bin/
        COPY requirements.txt /tmp/
        RUN pip install -r /tmp/requirements.txt
    network_mode: none # the snapshot has every answer
    working_dir: /app
    volumes:
      - .:/app
    command: tapdiff test snapshots --html report.html -- pytest
