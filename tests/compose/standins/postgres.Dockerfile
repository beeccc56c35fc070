# Stands in for the official PostgreSQL image, as far as docker-compose.yml relies on it.
FROM depthsweep-standin:debian
ENV PGDATA=/var/lib/postgresql/data
COPY postgres-entrypoint /usr/local/bin/
RUN ln -s /usr/lib/postgresql/*/bin/* /usr/local/bin/
STOPSIGNAL SIGINT
CMD ["postgres-entrypoint"]
