// The commands fetch a newer Node themselves. A CDK app cannot, and would otherwise fail far from the cause.
if (typeof Map.groupBy !== "function") {
  throw new Error(`outboard-k8s needs Node 24 or later, and this app runs under ${process.version}`);
}
