import { expect, test } from "vitest";
import { MAX_PENDING, Outbox } from "../../../shared/watcher/outbox.ts";

/** An outbox whose every publish waits for the test. */
function slowBus() {
  const calls = [];
  const source = { position: 0 };
  const publish = (hints) => {
    calls.push({ hints, ...Promise.withResolvers() });
    return calls.at(-1).promise;
  };
  const outbox = new Outbox(publish, () => source.position, new AbortController().signal);
  const change = (name, version = undefined) => {
    outbox.add("podCidrs", "east", { kind: "Node", name, version });
    source.position++;
  };
  const call = (i) =>
    expect
      .poll(() => calls[i], { interval: 5 })
      .toBeDefined()
      .then(() => calls[i]);
  return { outbox, change, call };
}

const keysOf = ({ hints }) => hints.flatMap(({ keys }) => keys.map(({ name, version = "" }) => name + version));

test("a lone change goes alone, those behind it are coalesced, and the checkpoint follows the bus", async () => {
  const { outbox, change, call } = slowBus();
  change("a");
  const first = await call(0);
  for (const [name, version] of ["b1", "c1", "b2"]) change(name, version);
  expect([keysOf(first), outbox.checkpoint]).toEqual([["a"], 0]);
  first.resolve();
  const second = await call(1);
  expect([keysOf(second), outbox.checkpoint]).toEqual([["b2", "c1"], 1]);
  second.resolve();
  await outbox.drained();
  expect(outbox.checkpoint).toBe(4);
});

test("a refused publish is sent again with what came since, and moves no checkpoint", async () => {
  const { outbox, change, call } = slowBus();
  change("a", "1");
  change("b", "1");
  const first = await call(0);
  change("a", "2");
  first.reject(new Error("refused"));
  expect([keysOf(await call(1)), outbox.checkpoint]).toEqual([["a2", "b1"], 0]);
});

test("behind a stuck bus, any number of changes becomes one sweep", async () => {
  const { change, call } = slowBus();
  change("a");
  const first = await call(0);
  for (let i = 0; i < 4 * MAX_PENDING; i++) change(`n-${i}`);
  first.resolve();
  expect((await call(1)).hints).toMatchObject([{ kind: "Sweep" }]);
});
