controllers: [./reloader.ts]
clusters:
  - name: east
    reloader: {}
