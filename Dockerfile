FROM python:3.14.8-slim-trixie AS build
COPY . /source
RUN python -m venv /opt/placet \
    && /opt/placet/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.14.8-slim-trixie
COPY --from=build /opt/placet /opt/placet
# The configuration lies in a mounted folder, so that an editor's save is seen without a restart.
RUN useradd --system --uid 10001 --home-dir /var/lib/placet placet \
    && install -d -m 700 -o placet /var/lib/placet /var/cache/placet \
    && ln -s /etc/placet/placet.yaml /var/lib/placet/placet.yaml
ENV PATH=/opt/placet/bin:$PATH PLACET_HOME=/var/lib/placet PLACET_CACHE=/var/cache/placet
USER placet
WORKDIR /var/lib/placet
EXPOSE 7443 8080
CMD ["placet", "up", "--foreground"]
