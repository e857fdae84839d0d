# More room for any Node, in /24s.
apiVersion: networking.x-k8s.io/v1
kind: ClusterCIDR
metadata:
  name: overflow
spec:
  perNodeHostBits: 8
  ipv4: 10.245.0.0/16
---
# Small dual-stack blocks, a /27 and a /123, for Nodes that run few pods.
apiVersion: networking.x-k8s.io/v1
kind: ClusterCIDR
metadata:
  name: gpu
spec:
  perNodeHostBits: 5
  ipv4: 10.246.0.0/20
  ipv6: fd00:20::/112
  nodeSelector:
    nodeSelectorTerms:
      - matchExpressions:
          - { key: node.kubernetes.io/instance-type, operator: In, values: [p5.48xlarge, p5en.48xlarge] }
