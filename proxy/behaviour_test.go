package proxy_test

import "testing"

// behaviours are faults that users of other proxies have met. The rule behind
// them all: the backend receives what the client sent, and the client what the
// backend sent, hop-by-hop fields aside.
var behaviours = []struct {
	name string
	test func(*testing.T, topology)
	// alone is for a row that measures the heap of the process.
	alone bool
	// notInMessageMode says why the row cannot hold there; docs/modes.md agrees.
	notInMessageMode string
}{
	{name: "routing/interleaved", test: webAndCallsInterleave},
	{name: "routing/content-types", test: contentTypeChoosesThePath},
	{name: "routing/cold-pool", test: coldPoolTakesAnySubtype},
	{name: "routing/grpc-over-http1", test: callOverHTTP1NamesTheCure},
	{name: "routing/preface", test: prefaceGetsSettingsAtOnce},
	{name: "routing/backend-settings", test: backendSettingsMayComeLateAndTwice},
	{name: "routing/silent-connection", test: silentConnectionCostsNothing},
	{name: "routing/separate-backends", test: callsMayHaveTheirOwnBackend},

	{name: "grpc/trailers-only", test: immediateErrorIsOneFrame},
	{name: "grpc/headers-first", test: headersPassWithoutAMessage},
	{name: "grpc/metadata", test: metadataArrives},
	{name: "grpc/field-order", test: fieldsKeepTheirOrder, notInMessageMode: "grpc-go keeps metadata in a map"},
	{name: "grpc/no-header-table", test: headerTableSizeZeroIsObeyed},
	{name: "grpc/large-message", test: largeMessageIsIntact},
	{name: "grpc/large-message-memory", test: largeMessageIsNotHeld, alone: true, notInMessageMode: "grpc-go holds each message whole"},
	{name: "grpc/long-stream", test: longStreamIsNotHeld, alone: true},
	{name: "grpc/gzip", test: gzipPasses},
	{name: "grpc/any-encoding", test: anyEncodingPasses, notInMessageMode: "grpc-go must decompress, and knows only gzip"},
	{name: "grpc/large-metadata", test: largeMetadataIsIntact},
	{name: "grpc/oversized-metadata", test: oversizedMetadataFailsAlone},
	{name: "grpc/half-close", test: halfCloseGetsTheWholeReply},
	{name: "grpc/cancel", test: cancelReachesTheBackend},
	{name: "grpc/deadline", test: deadlineIsNeverUnavailable},
	{name: "grpc/stream-limit", test: poolOutgrowsTheStreamLimit},
	{name: "grpc/stalled-replies", test: stalledRepliesHurtNobody},
	{name: "grpc/stalled-socket", test: stalledSocketHurtsNobody},
	{name: "grpc/stalled-uploads", test: stalledUploadsHurtNobody},
	{name: "grpc/pings", test: pingsStopAtTheProxy},
	{name: "grpc/recycling", test: recycledConnectionsLoseNoCall},
	{name: "grpc/retry", test: onlyCallsThatNeverRanAreRetried},
	{name: "grpc/backend-dies", test: deathInAMessageIsAFailure},
	{name: "grpc/utf8-metadata", test: utf8MetadataArrives},
	{name: "grpc/connection-close", test: connectionCloseIsNotSilent},
	{name: "grpc/http-status", test: httpStatusIsCountedAsGRPCMapsIt},

	{name: "web/targets", test: targetIsUnchanged},
	{name: "web/headers", test: headersAreUnchanged},
	{name: "web/large-headers", test: largeHeadersAreIntact},
	{name: "web/streams", test: chunksPassAtOnce},
	{name: "web/silence", test: silenceEndsNothing},
	{name: "web/websocket", test: webSocketWorksBothWays},
	{name: "web/grpc-web-posts", test: grpcWebBodiesAreWhole},
	{name: "web/backend-dies", test: deathInABodyBreaksTheTransfer},
	{name: "web/early-413", test: earlyRefusalArrives},
	{name: "web/bulk", test: bulkIsStreamed, alone: true},
	{name: "web/trusted-peer", test: trustedForwardingIsKept},
	{name: "web/untrusted-peer", test: untrustedForwardingIsReplaced},
	{name: "web/idle-close", test: idleCloseFailsNoGet},
	{name: "web/no-replay", test: postIsNeverReplayed},
	{name: "web/one-retry", test: getIsRetriedOnce},
	{name: "web/bare-percent", test: barePercentIsForwarded},
	{name: "web/opaque-target", test: opaqueTargetIsRefused},
	{name: "web/no-host", test: missingHostIsSupplied},
	{name: "web/upgrade-with-body", test: upgradeMayHaveABody},
	{name: "web/tunnel-half-close", test: tunnelCarriesEarlyBytesAndHalfClose},
	{name: "web/name-case", test: namesKeepTheirCaseAndOrder},
	{name: "web/websocket-name-case", test: webSocketNamesKeepTheirCase},
	{name: "web/pragma", test: pragmaAddsNothing},
	{name: "web/large-trailers", test: largeTrailersAreIntact},
	{name: "web/chunk-extension", test: spaceBeforeAChunkExtensionPasses},
	{name: "web/untrusted-trailers", test: untrustedTrailersClaimNothing},
	{name: "web/untrusted-spellings", test: untrustedClaimsAreDroppedInAnySpelling},
	{name: "web/empty-post", test: emptyPostHasALength},
	{name: "web/fin", test: backendDecidesAfterFIN},
	{name: "web/fin-then-silence", test: silenceAfterFINFreesTheSlot},
	{name: "web/reuse", test: backendConnectionsAreReused},

	{name: "errors/unreachable", test: unreachableBackendIsNamed},
	{name: "errors/recovery", test: proxyRecoversWithItsBackend},
}

func TestBehaviour(t *testing.T) {
	for _, row := range behaviours {
		for _, top := range topologies {
			t.Run(row.name+"/"+top.name, func(t *testing.T) {
				if top.message && row.notInMessageMode != "" {
					t.Skip(row.notInMessageMode)
				}
				if !row.alone {
					t.Parallel()
				}
				row.test(t, top)
			})
		}
	}
}
