# Three Warren nodes, and as many more as you ask for. docs/operate/docker.md explains it.
#
#     docker compose up --detach --wait
#     docker compose exec n1 warren secret --show /var/lib/warren-secrets/password    # of the user `admin`
#     docker compose up --detach --scale extra=2                                      # five nodes
#     ./scale 3                                                                       # shrink only this way
name: warren

x-container: &container
  image: ${WARREN_IMAGE:-warren}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

x-environment: &environment
  WARREN_PEERS: n1:25672,n2:25672,n3:25672
  WARREN_CLUSTER_SECRET_FILE: /var/lib/warren-secrets/cluster
  WARREN_DEFAULT_USER: admin
  WARREN_DEFAULT_PASS_FILE: /var/lib/warren-secrets/password

x-node: &node
  <<: *container
  restart: unless-stopped
  depends_on:
    secrets:
      condition: service_completed_successfully
  logging:
    driver: local # Unlike the default, it rotates.

services:
  # Makes the cluster's secret and the first password, unless they exist, and ends.
  secrets:
    <<: *container
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BINARY: ${WARREN_BINARY:-source}
    command: [secret, /var/lib/warren-secrets/cluster, /var/lib/warren-secrets/password]
    network_mode: none
    healthcheck:
      disable: true
    tmpfs: /var/lib/warren # Or the image would leave a nameless volume behind.
    volumes:
      - secrets:/var/lib/warren-secrets

  n1:
    <<: *node
    environment: { <<: *environment, WARREN_NAME: n1 }
    ports:
      - ${WARREN_PUBLISH_ON:-127.0.0.1}:5672:5672
      - ${WARREN_PUBLISH_ON:-127.0.0.1}:15672:15672
    volumes:
      - n1:/var/lib/warren
      - secrets:/var/lib/warren-secrets:ro

  n2:
    <<: *node
    environment: { <<: *environment, WARREN_NAME: n2 }
    ports:
      - ${WARREN_PUBLISH_ON:-127.0.0.1}:5673:5672
      - ${WARREN_PUBLISH_ON:-127.0.0.1}:15673:15672
    volumes:
      - n2:/var/lib/warren
      - secrets:/var/lib/warren-secrets:ro

  n3:
    <<: *node
    environment: { <<: *environment, WARREN_NAME: n3 }
    ports:
      - ${WARREN_PUBLISH_ON:-127.0.0.1}:5674:5672
      - ${WARREN_PUBLISH_ON:-127.0.0.1}:15674:15672
    volumes:
      - n3:/var/lib/warren
      - secrets:/var/lib/warren-secrets:ro

  # The containers of one service cannot have a volume each, so each takes a folder of a shared one, and its name from
  # that: extra-1, extra-2 and so on. Docker picks their ports, which `docker compose ps` shows.
  extra:
    <<: *node
    deploy:
      replicas: ${WARREN_EXTRA_NODES:-0}
    environment:
      <<: *environment
      WARREN_NAME: extra
      WARREN_DATA_POOL: /var/lib/warren
      WARREN_DATA_DIR: /run/warren/data
    read_only: false # That data directory is a link, by which the container remembers its folder.
    ports:
      - ${WARREN_PUBLISH_ON:-127.0.0.1}::5672
      - ${WARREN_PUBLISH_ON:-127.0.0.1}::15672
    volumes:
      - extra:/var/lib/warren
      - secrets:/var/lib/warren-secrets:ro

volumes:
  secrets:
  n1:
  n2:
  n3:
  extra:
