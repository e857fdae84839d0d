controllers: [./queues.ts]
clusters:
  - name: east
    queues: {}
