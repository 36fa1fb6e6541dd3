# Built from docker/Dockerfile. It is also the default for pools' executors.
image: ""

# More flags for gangway-scheduler.
args: []
resources: {}
storage:
  size: 20Gi
  className: null

service:
  type: ClusterIP
  port: 7480
# What clients and executors dial, if not the service's name within the cluster.
advertise: ""

# Each takes the fields of a pool. `provider`, `image` and `secret` are filled in.
pools:
  - name: default
    max_executors: 10
    vcores: 2
