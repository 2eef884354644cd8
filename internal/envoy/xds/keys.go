package xds

import (
	mutation "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	statevalue "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/set_filter_state/v3"
	setstate "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/set_filter_state/v3"
	manager "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

const keyNamespace, keyHeader, savedKey = "headway", "authorization", "headway.authorization"

func keyMetadata(key string) *structpb.Struct {
	return oneField(keyHeader, structpb.NewStringValue("Bearer "+key))
}

// keySaver keeps what the request had before its first try.
func (b *builder) keySaver() *manager.HttpFilter {
	return b.filter("envoy.filters.http.set_filter_state", &setstate.Config{OnRequestHeaders: []*statevalue.FilterStateValue{{
		Key: &statevalue.FilterStateValue_ObjectKey{ObjectKey: savedKey}, FactoryKey: "envoy.string", SkipIfEmpty: true,
		Value: &statevalue.FilterStateValue_FormatString{FormatString: text("%REQ(" + keyHeader + ")%")},
	}}})
}

// keyFilter gives each replica its own key, whoever chose it. All tries share one set of headers, so it first
// takes back the key of the try before.
func (b *builder) keyFilter() *manager.HttpFilter {
	set := func(format string) *mutation.HeaderMutation { // unless that comes out empty
		return &mutation.HeaderMutation{Action: &mutation.HeaderMutation_Append{Append: setHeader(keyHeader, format)}}
	}
	return b.headerFilter(removal(keyHeader), set("%FILTER_STATE("+savedKey+":PLAIN)%"), set("%UPSTREAM_METADATA("+keyNamespace+":"+keyHeader+")%"))
}

func text(format string) *core.SubstitutionFormatString {
	return &core.SubstitutionFormatString{OmitEmptyValues: true, Format: &core.SubstitutionFormatString_TextFormatSource{
		TextFormatSource: &core.DataSource{Specifier: &core.DataSource_InlineString{InlineString: format}},
	}}
}
