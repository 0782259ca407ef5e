package rest

import (
	_ "embed" // for the OpenAPI document
	"encoding/json"
	"net/http"
	"reflect"

	"github.com/srptd/srptd/internal/api"
)

// PoolList is the answer that lists pools.
type PoolList struct {
	Pools []api.Pool `json:"pools"`
}

// DiskList is the answer that lists disks.
type DiskList struct {
	Disks []api.Disk `json:"disks"`
}

// SnapshotList is the answer that lists snapshots.
type SnapshotList struct {
	Snapshots []api.Snapshot `json:"snapshots"`
}

// HostList is the answer that lists hosts.
type HostList struct {
	Hosts []api.Host `json:"hosts"`
}

// TokenList is the answer that lists tokens.
type TokenList struct {
	Tokens []api.Token `json:"tokens"`
}

// ResizeDisk asks for a disk's new size.
type ResizeDisk struct {
	Size int64 `json:"size_bytes"`
}

// ForgetGateway names a gateway by its number, which may be 0.
type ForgetGateway struct {
	Gateway *int `json:"gateway"`
}

// document is made by `go test ./internal/api/rest -update`.
//
//go:embed openapi.json
var document []byte

var errPathOverTCP = api.Forbidden.Errorf("a token cannot name a path; name a pool, or use the admin socket")

const get, post, put, remove = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete

var (
	listPools = define(
		spec{id: "listPools", method: get, path: "/v1/pools", overTCP: true, summary: "List the pools, with their space"},
		func(c call, _ none) (list PoolList, err error) {
			list.Pools, err = c.Pools(c.ctx, c.by)
			return list, err
		})
	forgetGateway = define(
		spec{id: "forgetGateway", method: post, path: "/v1/pools/{pool}/forget-gateway", summary: "Drop the maps and operations of a Ceph gateway that is gone"},
		func(c call, in ForgetGateway) (api.Outcome, error) {
			if in.Gateway == nil {
				return api.Outcome{}, api.Invalid.Errorf("name the gateway by its number")
			}
			return c.ForgetGateway(c.ctx, c.by, c.params["pool"], *in.Gateway)
		})

	listDisks = define(
		spec{id: "listDisks", method: get, path: "/v1/disks", overTCP: true, summary: "List the disks"},
		func(c call, _ none) (list DiskList, err error) {
			list.Disks, err = c.Disks(c.ctx, c.by)
			return list, err
		})
	createDisk = define(
		spec{id: "createDisk", method: post, path: "/v1/disks", overTCP: true, summary: "Make a disk, clone a snapshot, or serve a path"},
		func(c call, in api.CreateDisk) (api.DiskOutcome, error) {
			if in.Path != "" && c.by.Grant != nil {
				return api.DiskOutcome{}, errPathOverTCP
			}
			return c.CreateDisk(c.ctx, c.by, in)
		})
	showDisk = define(
		spec{id: "showDisk", method: get, path: "/v1/disks/{disk}", overTCP: true, summary: "Show a disk, with its maps, snapshots and move"},
		func(c call, _ none) (api.Disk, error) { return c.Disk(c.ctx, c.by, c.params["disk"]) })
	deleteDisk = define(
		spec{
			id: "deleteDisk", method: remove, path: "/v1/disks/{disk}", overTCP: true, summary: "Destroy a pool's disk",
			query: []parameter{{"snapshots", kindBoolean, "Destroy its snapshots too. Otherwise they stop the request."}},
		},
		func(c call, _ none) (api.Outcome, error) {
			return c.DeleteDisk(c.ctx, c.by, c.params["disk"], c.flag("snapshots"))
		})
	resizeDisk = define(
		spec{id: "resizeDisk", method: post, path: "/v1/disks/{disk}/resize", overTCP: true, summary: "Grow a disk"},
		func(c call, in ResizeDisk) (api.DiskOutcome, error) {
			return c.ResizeDisk(c.ctx, c.by, c.params["disk"], in.Size)
		})
	// A token could leave its quota behind by forgetting disks, so this stays on the socket.
	forgetDisk = define(
		spec{id: "forgetDisk", method: post, path: "/v1/disks/{disk}/forget", summary: "Drop a disk, and leave its data"},
		func(c call, _ none) (api.Outcome, error) { return c.ForgetDisk(c.ctx, c.by, c.params["disk"]) })
	moveDisk = define(
		spec{id: "moveDisk", method: post, path: "/v1/disks/{disk}/move", overTCP: true, summary: "Start to move a disk"},
		func(c call, in api.MoveDisk) (api.DiskOutcome, error) {
			if in.Path != "" && c.by.Grant != nil {
				return api.DiskOutcome{}, errPathOverTCP
			}
			return c.MoveDisk(c.ctx, c.by, c.params["disk"], in)
		})
	cancelMove = define(
		spec{id: "cancelMove", method: remove, path: "/v1/disks/{disk}/move", overTCP: true, summary: "Cancel a move"},
		func(c call, _ none) (api.Outcome, error) { return c.CancelMove(c.ctx, c.by, c.params["disk"]) })
	importDisk = &spec{
		id: "importDisk", method: post, path: "/v1/disks/{disk}/import", summary: "Import a backup stream or an image",
		query: []parameter{
			{"pool", kindString, "The pool of a new disk."},
			{"image", kindString, "The absolute path of an image on the target. Without it, the body is a backup stream."},
			{"format", kindString, "The image's format: raw, qcow2, vhdx or vmdk. Without it, the image's first bytes decide."},
			{"unchecked", kindBoolean, "Accept a stream without a trailer, as rbd export-diff writes."},
			{"block_size", kindInteger, "512 or 4096, for a new disk."},
		},
		in: reflect.TypeFor[stream](), out: reflect.TypeFor[api.DiskOutcome](), serve: serveImport,
	}

	listSnapshots = define(
		spec{
			id: "listSnapshots", method: get, path: "/v1/snapshots", overTCP: true, summary: "List the snapshots",
			query: []parameter{{"disk", kindString, "List only those of this disk."}},
		},
		func(c call, _ none) (list SnapshotList, err error) {
			list.Snapshots, err = c.Snapshots(c.ctx, c.by, c.params["disk"])
			return list, err
		})
	createSnapshots = define(
		spec{id: "createSnapshots", method: post, path: "/v1/snapshots", overTCP: true, summary: "Snapshot one disk, or several at one instant"},
		func(c call, in api.CreateSnapshots) (api.SnapshotsOutcome, error) {
			return c.CreateSnapshots(c.ctx, c.by, in)
		})
	deleteSnapshot = define(
		spec{id: "deleteSnapshot", method: remove, path: "/v1/snapshots/{disk}/{snapshot}", overTCP: true, summary: "Destroy a snapshot"},
		func(c call, _ none) (api.Outcome, error) { return c.DeleteSnapshot(c.ctx, c.by, c.snapshot()) })
	rollback = define(
		spec{id: "rollback", method: post, path: "/v1/snapshots/{disk}/{snapshot}/rollback", overTCP: true, summary: "Put a disk back as it was at a snapshot"},
		func(c call, _ none) (api.DiskOutcome, error) { return c.Rollback(c.ctx, c.by, c.snapshot()) })
	exportSnapshot = &spec{
		id: "exportSnapshot", method: get, path: "/v1/snapshots/{disk}/{snapshot}/export", summary: "Get a backup stream",
		query: []parameter{{"since", kindString, "The name of an older snapshot of the same disk, for an incremental stream."}},
		in:    reflect.TypeFor[none](), out: reflect.TypeFor[stream](), serve: serveExport,
	}

	listHosts = define(
		spec{id: "listHosts", method: get, path: "/v1/hosts", overTCP: true, summary: "List the hosts, with their maps"},
		func(c call, _ none) (list HostList, err error) {
			list.Hosts, err = c.Hosts(c.ctx, c.by)
			return list, err
		})
	createHost = define(
		spec{id: "createHost", method: post, path: "/v1/hosts", overTCP: true, summary: "Make a host"},
		func(c call, in api.CreateHost) (api.HostOutcome, error) { return c.CreateHost(c.ctx, c.by, in) })
	deleteHost = define(
		spec{id: "deleteHost", method: remove, path: "/v1/hosts/{host}", overTCP: true, summary: "Remove a host"},
		func(c call, _ none) (api.Outcome, error) { return c.DeleteHost(c.ctx, c.by, c.params["host"]) })
	createMap = define(
		spec{id: "createMap", method: post, path: "/v1/maps", overTCP: true, summary: "Show a disk to a host, and get its WWID, LUN and login lines"},
		func(c call, in api.CreateMap) (api.MapOutcome, error) { return c.Map(c.ctx, c.by, in) })
	deleteMap = define(
		spec{id: "deleteMap", method: remove, path: "/v1/maps/{disk}/{host}", overTCP: true, summary: "Take a disk from a host"},
		func(c call, _ none) (api.Outcome, error) {
			return c.Unmap(c.ctx, c.by, c.params["disk"], c.params["host"])
		})

	listTokens = define(
		spec{id: "listTokens", method: get, path: "/v1/tokens", summary: "List the tokens"},
		func(c call, _ none) (list TokenList, err error) {
			list.Tokens, err = c.Keys.Tokens(c.ctx, c.by)
			return list, err
		})
	createToken = define(
		spec{id: "createToken", method: post, path: "/v1/tokens", summary: "Make a token, and get its secret"},
		func(c call, in api.CreateToken) (api.TokenOutcome, error) { return c.Keys.CreateToken(c.ctx, c.by, in) })
	updateToken = define(
		spec{id: "updateToken", method: put, path: "/v1/tokens/{token}", summary: "Replace a token's grant"},
		func(c call, in api.Grant) (api.TokenOutcome, error) {
			return c.Keys.UpdateToken(c.ctx, c.by, c.params["token"], in)
		})
	rotateToken = define(
		spec{id: "rotateToken", method: post, path: "/v1/tokens/{token}/rotate", summary: "Replace a token's secret"},
		func(c call, _ none) (api.TokenOutcome, error) {
			return c.Keys.RotateToken(c.ctx, c.by, c.params["token"])
		})
	revokeToken = define(
		spec{id: "revokeToken", method: remove, path: "/v1/tokens/{token}", summary: "Revoke a token"},
		func(c call, _ none) (api.Outcome, error) { return c.Keys.RevokeToken(c.ctx, c.by, c.params["token"]) })

	showDocument = define(
		spec{id: "showDocument", method: get, path: "/v1/openapi.json", overTCP: true, summary: "Get the OpenAPI document"},
		func(call, none) (json.RawMessage, error) { return document, nil })
)

var routes = []*spec{
	listPools.spec, forgetGateway.spec,
	listDisks.spec, createDisk.spec, showDisk.spec, deleteDisk.spec, resizeDisk.spec, forgetDisk.spec, moveDisk.spec, cancelMove.spec, importDisk,
	listSnapshots.spec, createSnapshots.spec, deleteSnapshot.spec, rollback.spec, exportSnapshot,
	listHosts.spec, createHost.spec, deleteHost.spec, createMap.spec, deleteMap.spec,
	listTokens.spec, createToken.spec, updateToken.spec, rotateToken.spec, revokeToken.spec,
	showDocument.spec,
}
