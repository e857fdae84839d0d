controllers: [./replicator.ts]
replicator: { source: hub, namespaces: [shared], targets: [east, west] }
clusters:
  - { name: hub, context: hub }
  - { name: east, context: east }
  - { name: west, context: west }
