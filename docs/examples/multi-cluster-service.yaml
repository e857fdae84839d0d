# Apply to the hub. The pods run in west; clients in east and lab reach them as api.shop.svc.cluster.local.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: v1
kind: Service
metadata:
  name: api
  namespace: shop
spec:
  selector:
    app: api
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterService
metadata:
  name: api
  namespace: shop
spec:
  types: [CrossCluster]
  providerClusters:
    - name: west
  consumerClusters:
    - name: east
    - name: lab
