package xds

import (
	"net/http"
	"time"

	xdscore "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcher "github.com/cncf/xds/go/xds/type/matcher/v3"
	accesslog "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	mutation "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	grpclog "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	matching "github.com/envoyproxy/go-control-plane/envoy/extensions/common/matching/v3"
	action "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/matcher/action/v3"
	extproc "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	headermutation "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	jsonmeta "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/json_to_metadata/v3"
	router "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	manager "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcher "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	envoytype "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headway-gateway/headway/internal/envoy/picker"
	"github.com/headway-gateway/headway/internal/openai"
	ownproxy "github.com/headway-gateway/headway/internal/proxy"
)

const (
	pickerFilter = "envoy.filters.http.ext_proc"
	modelFilter  = "envoy.filters.http.json_to_metadata"
	// pickerDown is a status that nothing else gives, so that its reply can be told apart and worded.
	pickerDown = envoytype.StatusCode_NotExtended
	// pickerTimeout is the most that Envoy takes. The picker bounds its own waits, and pings find it dead.
	pickerTimeout = time.Hour
)

// ReplicaHeader is in the reports of cut answers.
const ReplicaHeader = "x-headway-replica"

var errPickerDown = openai.Errorf(http.StatusServiceUnavailable, "picker_unavailable", "The endpoint picker is down, and this route is not served without it.")

func (b *builder) filter(name string, settings checked) *manager.HttpFilter {
	return &manager.HttpFilter{Name: name, ConfigType: &manager.HttpFilter_TypedConfig{TypedConfig: b.pack(settings)}}
}

func (b *builder) filters() []*manager.HttpFilter {
	var steering []*mutation.HeaderMutation
	for _, name := range ownproxy.SteeringFields {
		steering = append(steering, removal(name))
	}
	picks, readsModel := b.filter(pickerFilter, b.picker()), b.filter(modelFilter, b.modelReader())
	picks.Disabled, readsModel.Disabled = true, true // routes turn them on
	return []*manager.HttpFilter{
		b.headerFilter(steering...), picks, readsModel, b.keySaver(), b.filter("envoy.filters.http.router", &router.Router{SuppressEnvoyHeaders: true}),
	}
}

func (b *builder) headerFilter(changes ...*mutation.HeaderMutation) *manager.HttpFilter {
	return b.filter("envoy.filters.http.header_mutation", &headermutation.HeaderMutation{Mutations: &headermutation.Mutations{RequestMutations: changes}})
}

func removal(name string) *mutation.HeaderMutation {
	return &mutation.HeaderMutation{Action: &mutation.HeaderMutation_Remove{Remove: name}}
}

// picker does not use the protocol's duplex mode. Envoy keeps no copy of a body in that, so the picker's death
// would fail every open request.
func (b *builder) picker() *extproc.ExternalProcessor {
	namespaces := &extproc.MetadataOptions_MetadataNamespaces{Untyped: []string{picker.Namespace}}
	return &extproc.ExternalProcessor{
		GrpcService: grpcTo(pickerCluster), ProcessingMode: modes(extproc.ProcessingMode_BUFFERED, extproc.ProcessingMode_STREAMED),
		MessageTimeout: durationpb.New(pickerTimeout), StatusOnError: &envoytype.HttpStatus{Code: pickerDown},
		MetadataOptions:  &extproc.MetadataOptions{ForwardingNamespaces: namespaces, ReceivingNamespaces: namespaces},
		MutationRules:    &mutation.HeaderMutationRules{AllowEnvoy: wrapperspb.Bool(true)},
		RouteCacheAction: extproc.ExternalProcessor_RETAIN,
	}
}

// cutLog has Envoy report each answer that broke off on the replica's side, after the picker had let it begin.
func (b *builder) cutLog() *accesslog.AccessLog {
	gateway := grpcTo(pickerCluster)
	gateway.InitialMetadata = credentials(b.Config.Envoy.Token)
	return &accesslog.AccessLog{
		Filter: &accesslog.AccessLogFilter{FilterSpecifier: &accesslog.AccessLogFilter_AndFilter{AndFilter: &accesslog.AndFilter{
			Filters: []*accesslog.AccessLogFilter{statusIs(http.StatusOK), flagged("UC", "UPE", "UR")},
		}}},
		ConfigType: &accesslog.AccessLog_TypedConfig{TypedConfig: b.pack(&grpclog.HttpGrpcAccessLogConfig{
			CommonConfig:                   &grpclog.CommonGrpcAccessLogConfig{LogName: "cuts", GrpcService: gateway, BufferSizeBytes: wrapperspb.UInt32(0)},
			AdditionalResponseHeadersToLog: []string{ReplicaHeader},
		})},
	}
}

func statusIs(status uint32) *accesslog.AccessLogFilter {
	return &accesslog.AccessLogFilter{FilterSpecifier: &accesslog.AccessLogFilter_StatusCodeFilter{StatusCodeFilter: &accesslog.StatusCodeFilter{
		Comparison: &accesslog.ComparisonFilter{Value: &core.RuntimeUInt32{DefaultValue: status, RuntimeKey: "headway.unset"}},
	}}}
}

func flagged(flags ...string) *accesslog.AccessLogFilter {
	return &accesslog.AccessLogFilter{FilterSpecifier: &accesslog.AccessLogFilter_ResponseFlagFilter{ResponseFlagFilter: &accesslog.ResponseFlagFilter{Flags: flags}}}
}

func modes(request, response extproc.ProcessingMode_BodySendMode) *extproc.ProcessingMode {
	const send = extproc.ProcessingMode_SEND
	return &extproc.ProcessingMode{
		RequestHeaderMode: send, RequestBodyMode: request, RequestTrailerMode: send, ResponseHeaderMode: send, ResponseBodyMode: response, ResponseTrailerMode: send,
	}
}

func grpcTo(cluster string) *core.GrpcService {
	return &core.GrpcService{TargetSpecifier: &core.GrpcService_EnvoyGrpc_{EnvoyGrpc: &core.GrpcService_EnvoyGrpc{ClusterName: cluster, Authority: "picker"}}}
}

// modelReader finds the model of a request that no picker has seen, and leaves other bodies unparsed.
func (b *builder) modelReader() *matching.ExtensionWithMatcher {
	rules := &jsonmeta.JsonToMetadata_MatchRules{Rules: []*jsonmeta.JsonToMetadata_Rule{{
		Selectors: []*jsonmeta.JsonToMetadata_Selector{{Selector: &jsonmeta.JsonToMetadata_Selector_Key{Key: "model"}}},
		OnPresent: &jsonmeta.JsonToMetadata_KeyValuePair{MetadataNamespace: picker.Namespace, Key: picker.ModelKey, Type: jsonmeta.JsonToMetadata_STRING},
	}}, AllowEmptyContentType: true, AllowContentTypesRegex: &matcher.RegexMatcher{Regex: "application/.*"}}
	picked := &xdsmatcher.Matcher_MatcherList_Predicate_SinglePredicate{
		Input: &xdscore.TypedExtensionConfig{Name: "destination", TypedConfig: b.pack(&matcher.HttpRequestHeaderMatchInput{HeaderName: picker.DestinationKey})},
		Matcher: &xdsmatcher.Matcher_MatcherList_Predicate_SinglePredicate_ValueMatch{
			ValueMatch: &xdsmatcher.StringMatcher{MatchPattern: &xdsmatcher.StringMatcher_Contains{Contains: ":"}},
		},
	}
	skip := &xdscore.TypedExtensionConfig{Name: "skip", TypedConfig: b.pack(new(action.SkipFilter))}
	return &matching.ExtensionWithMatcher{
		ExtensionConfig: b.extension(modelFilter, &jsonmeta.JsonToMetadata{RequestRules: rules}),
		XdsMatcher: &xdsmatcher.Matcher{MatcherType: &xdsmatcher.Matcher_MatcherList_{MatcherList: &xdsmatcher.Matcher_MatcherList{
			Matchers: []*xdsmatcher.Matcher_MatcherList_FieldMatcher{{
				Predicate: &xdsmatcher.Matcher_MatcherList_Predicate{MatchType: &xdsmatcher.Matcher_MatcherList_Predicate_SinglePredicate_{SinglePredicate: picked}},
				OnMatch:   &xdsmatcher.Matcher_OnMatch{OnMatch: &xdsmatcher.Matcher_OnMatch_Action{Action: skip}},
			}},
		}}},
	}
}

// localReplies gives Envoy's own errors the shape that OpenAI's clients read.
func localReplies() *manager.LocalReplyConfig {
	failed, _ := structpb.NewStruct(map[string]any{"error": map[string]any{ // it holds only strings
		"message": "Envoy could not serve the request: %RESPONSE_CODE_DETAILS%", "type": "server_error", "code": "envoy_failed",
	}})
	asJSON := text("%LOCAL_REPLY_BODY%")
	asJSON.ContentType = "application/json"
	return &manager.LocalReplyConfig{Mappers: []*manager.ResponseMapper{{
		Filter:     statusIs(uint32(pickerDown)),
		StatusCode: wrapperspb.UInt32(http.StatusServiceUnavailable), Body: inline(errPickerDown.Body()),
		HeadersToAdd:       []*core.HeaderValueOption{setHeader("retry-after", "1")},
		BodyFormatOverride: asJSON,
	}, {
		Filter:             flagged("UH", "UF", "UC", "UR", "UT", "UO", "UPE", "URX", "NC", "SI"),
		BodyFormatOverride: &core.SubstitutionFormatString{Format: &core.SubstitutionFormatString_JsonFormat{JsonFormat: failed}},
	}}}
}
