import { expect, test } from "vitest";
import { KubeClient } from "../../../shared/kube/client.ts";
import { NODES } from "../../../shared/kube/resources.ts";

const page = (more) => ({
  metadata: { resourceVersion: "1", continue: more ? "next" : "" },
  items: Array(250).fill({}),
});

function clientWith(pages: number) {
  let served = 0;
  return new KubeClient(async () => page(++served < pages));
}

test("a cluster beyond the limit is refused by name, and one at it is listed whole", async () => {
  expect(await clientWith(40).list(NODES)).toHaveLength(10_000);
  await expect(clientWith(41).list(NODES)).rejects.toThrow("more than 10000 nodes, which is Outboard's limit");
});

test("a list whose later page fails gives no partial answer", async () => {
  const pages = [page(true), { kind: "Status" }];
  await expect(new KubeClient(async () => pages.shift()).list(NODES)).rejects.toThrow("not a Kubernetes list");
});
