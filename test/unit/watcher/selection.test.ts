import * as fc from "fast-check";
import { expect, test } from "vitest";
import { labelRequirements, matches, parseSelector } from "../../../shared/kube/selector.ts";
import { cover, selectorOf } from "../../../shared/watcher/selection.ts";

const selecting = (namespace, matchLabels) => ({ namespace, labels: labelRequirements({ matchLabels }) });
const asked = (selections, streams) =>
  cover(selections, streams).map(({ namespace = "*", labelSelector = "all" }) => `${namespace} ${labelSelector}`);

test("selections that share a label share one stream, by the label that tells them apart", () => {
  const selections = [selecting("a", { env: "prod", app: "web" }), selecting("b", { env: "prod", app: "db" })];
  expect(asked(selections, 3)).toEqual(["* app in (db,web)"]);
  expect(asked(selections.slice(1), 3)).toEqual(["b app in (db)"]);
  expect(asked([], 3)).toEqual([]);
});

test("others get streams of their own while there are any, and then a wider one", () => {
  const selections = [selecting("a", { app: "web" }), selecting("b", { name: "db" }), selecting("c", {})];
  expect(asked(selections, 3)).toEqual(["a app in (web)", "b name in (db)", "c all"]);
  expect(asked(selections, 2)).toEqual(["a app in (web)", "* all"]);
});

test("too many values for a URL become the label's presence", () => {
  const selections = Array.from({ length: 500 }, (_, i) => selecting("a", { app: `application-${i}` }));
  expect(asked(selections, 1)).toEqual(["a app"]);
});

test("whatever is selected is asked for and kept, and nothing else is kept", () => {
  const labels = fc.dictionary(fc.constantFrom("a", "b", "c"), fc.constantFrom("x", "y"));
  const expression = fc.record({
    key: fc.constantFrom("a", "d"),
    operator: fc.constantFrom("In", "NotIn"),
    values: fc.constant(["x"]),
  });
  const selector = fc.record({ matchLabels: labels, matchExpressions: fc.array(expression, { maxLength: 1 }) });
  const selection = fc.record({
    namespace: fc.constantFrom("m", "n", undefined),
    labels: selector.map(labelRequirements),
  });
  const metadata = fc.record({ namespace: fc.constantFrom("m", "n", "o"), labels });
  const property = fc.property(
    fc.array(selection, { maxLength: 6 }),
    fc.integer({ min: 1, max: 3 }),
    metadata,
    (selections, streams, object) => {
      const covers = cover(selections, streams);
      const isIn = ({ namespace = object.namespace }, terms) =>
        namespace === object.namespace && matches(terms, object.labels);
      const isKept = covers.some(
        (each) =>
          isIn(each, parseSelector(each.labelSelector ?? "")) && selectorOf(each.selections)({ metadata: object }),
      );
      expect(isKept).toBe(selections.some((each) => isIn(each, each.labels)));
      expect(covers.length).toBeLessThanOrEqual(streams);
    },
  );
  return fc.assert(property, { seed: 3, numRuns: 1000 });
});
