import { expect, test } from "vitest";
import { sharedLists } from "../../../functions/multi-cluster-service/slice-lists.ts";

const sliceOf = (name) => ({ metadata: { labels: { "kubernetes.io/service-name": name } } });

test("Services share the next list of their namespace, never one that has begun, and outlive its failure", async () => {
  const calls = [];
  const list = sharedLists({
    list: (_, options) => calls[calls.push({ ...options, ...Promise.withResolvers() }) - 1].promise,
  });
  const first = list({ namespace: "shop", name: "a" });
  await expect.poll(() => calls).toHaveLength(1);
  const later = ["a", "b"].map((name) => list({ namespace: "shop", name }));
  calls[0].reject(new Error("no answer"));
  await expect(first).rejects.toThrow("no answer");
  await expect
    .poll(() => calls[1])
    .toMatchObject({ namespace: "shop", labelSelector: "kubernetes.io/service-name in (a,b)" });
  calls[1].resolve([sliceOf("a"), sliceOf("b")]);
  expect(await Promise.all(later)).toEqual([[sliceOf("a")], [sliceOf("b")]]);
});
