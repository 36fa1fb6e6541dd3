# Built from docker/Dockerfile. It is also the default for pools' executors.
image: ""

# More flags for gangway-scheduler.
args: []
resources: {}
storage:
  size: 20Gi
  className: null

# To run standby schedulers on PostgreSQL, name a Secret with the key GANGWAY_STORE. Its other keys, such as
# PGPASSWORD, GANGWAY_OBJECTS and AWS_ACCESS_KEY_ID, become the schedulers' variables too. No volume is then claimed.
store:
  secret: ""
  replicas: 2

service:
  type: ClusterIP
  port: 7480
# What clients and executors dial, if not the service's name within the cluster. With `store`, each scheduler
# needs an address of its own, in which $(POD) stands for its pod's name.
advertise: ""

# Each takes the fields of a pool. `provider`, `image` and `secret` are filled in.
pools:
  - name: default
    max_executors: 10
    vcores: 2
