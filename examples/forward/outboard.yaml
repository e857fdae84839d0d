clusters:
  - name: east
    forward:
      rules:
        - apiVersion: apps/v1
          kind: Deployment
          namespace: shop
          fields: [spec.replicas, spec.template.spec.containers.image]
        - { apiVersion: v1, kind: Event, fieldSelector: type=Warning }
