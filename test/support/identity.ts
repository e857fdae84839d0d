/** Whether a request to an API server carried the token of that ServiceAccount, such as `watcher` or `pod-cidrs`. */
export function isFrom(identity: string, { headers: { authorization = "" } }): boolean {
  return Buffer.from(authorization.split(".")[1] ?? "", "base64url").includes(`outboard-${identity}"`);
}
