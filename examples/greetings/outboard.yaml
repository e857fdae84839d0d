controllers: [./greetings.ts]
clusters:
  - name: east
    greetings: { salute: Hello }
