controllers: [./external-secrets.ts]
clusters:
  - name: east
    externalSecrets: {}
