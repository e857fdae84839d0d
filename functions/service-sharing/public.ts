// The library on which both APIs for sharing Services are built. It is no controller itself.
export {
  type Api,
  json,
  PODS,
  refOf,
  SERVICES,
  type Service,
  type ServiceRef,
  SLICES,
  type Slice,
  serviceKey,
  union,
} from "./api.ts";
export { deleteCopies, deleteEach, removalStep } from "./cli.ts";
export { declarationOf, sliceWatch } from "./declaration.ts";
export { collect, dispatch } from "./endpoints.ts";
export { type Member, Refused } from "./member.ts";
export { ORIGIN, originMark, overlay, PREFER, portable, type Strings } from "./metadata.ts";
export { isPending, type Pass } from "./pass.ts";
export { commonSettings, membersOf, namespaceRefusal, type Settings } from "./settings.ts";
export {
  hintsFor,
  isSealed,
  MANAGED_BY,
  routed,
  SERVICE_NAME,
  type SliceMarks,
  SOURCE_CLUSTER,
  type Source,
  sourcesIn,
} from "./slices.ts";
export { Store } from "./store.ts";
export { trafficWarnings } from "./warnings.ts";
