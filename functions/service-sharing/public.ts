// The library on which both APIs for sharing Services are built. It is no controller itself.

export { NO_SLICE_API } from "./access.ts";
export {
  type Api,
  idOf,
  json,
  memberKey,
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
export {
  hasMarks,
  type Marks,
  ORIGIN,
  type Origin,
  originMark,
  originOf,
  overlay,
  PREFER,
  portable,
  type Strings,
  without,
} from "./metadata.ts";
export { isPending, type Pass, type Task } from "./pass.ts";
export { commonSettings, isSystem, membersOf, namespaceRefusal, type Settings } from "./settings.ts";
export {
  type Content,
  hintsFor,
  isSealed,
  KARMADA_DISPATCHER,
  MANAGED_BY,
  routed,
  SERVICE_NAME,
  type SliceMarks,
  SOURCE_CLUSTER,
  type Source,
  sourcesIn,
} from "./slices.ts";
export { fitted, type ServiceRecord, Store, unpack } from "./store.ts";
export { trafficWarnings, warning } from "./warnings.ts";
