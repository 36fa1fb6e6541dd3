# Joins a CSV file and a gzipped JSON Lines file by key, and totals the result into the folder `revenue`.
# It runs only on spot executors, which need python3:
#
#     spot=kubernetes.azure.com/scalesetpriority=spot
#     gangway up --label $spot --taint $spot:NoSchedule
#     examples/join/make_data.py
#     gangway run examples/join/job.yaml
name: revenue
nodeSelector:
  kubernetes.azure.com/scalesetpriority: spot
tolerations:
  - key: "kubernetes.azure.com/scalesetpriority"
    operator: "Equal"
    value: "spot"
    effect: "NoSchedule"
defaults:
  tasks: 2
stages:
  - name: customers
    input: customers.csv
    records: csv
    run: cat

  - name: orders
    input: orders.jsonl.gz
    records: jsonl
    run: cat

  - name: join
    from:
      - {stage: customers, partition: hash, key: id, as: customers}
      - {stage: orders, partition: hash, key: customer}
    records: csv
    run: [python3, join.py]

  - name: total
    from: join
    partition: hash
    key: city
    records: csv
    output: revenue
    run: [python3, total.py]
