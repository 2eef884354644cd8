package picker

import (
	"strconv"
	"strings"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extproc "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/headway-gateway/headway/internal/proxy"
	"github.com/headway-gateway/headway/internal/upstream"
)

func newField(name, value string) upstream.Field {
	return upstream.Field{Name: []byte(name), Value: []byte(value)}
}

// readHeaders sets those apart that start with a colon. The authority becomes Host.
func readHeaders(headers *core.HeaderMap) (fields []upstream.Field, pseudo map[string]string) {
	pseudo = map[string]string{}
	for _, h := range headers.GetHeaders() {
		name, value := h.GetKey(), h.GetRawValue()
		if value == nil { // older proxies
			value = []byte(h.GetValue())
		}
		if name == ":authority" {
			name = "host"
		}
		if strings.HasPrefix(name, ":") {
			pseudo[name] = string(value)
		} else {
			fields = append(fields, upstream.Field{Name: []byte(name), Value: value})
		}
	}
	return fields, pseudo
}

func metadataOf(message *extproc.ProcessingRequest, namespace string) map[string]*structpb.Value {
	return message.GetMetadataContext().GetFilterMetadata()[namespace].GetFields()
}

// subsetOf returns nil if there is no hint. One that cannot be read allows nothing.
func subsetOf(message *extproc.ProcessingRequest) []string {
	hint := metadataOf(message, hintNamespace)[subsetKey]
	if hint == nil {
		return nil
	}
	subset := []string{}
	for _, value := range append([]*structpb.Value{hint}, hint.GetListValue().GetValues()...) {
		subset = append(subset, strings.FieldsFunc(value.GetStringValue(), func(r rune) bool { return r == ',' || r == ' ' })...)
	}
	return subset
}

func mutationOf(edit proxy.Edit) *extproc.HeaderMutation {
	m := new(extproc.HeaderMutation)
	for _, name := range edit.Remove {
		m.RemoveHeaders = append(m.RemoveHeaders, strings.ToLower(name))
	}
	option := func(f upstream.Field) *core.HeaderValueOption {
		m.SetHeaders = append(m.SetHeaders, &core.HeaderValueOption{Header: &core.HeaderValue{Key: strings.ToLower(string(f.Name)), RawValue: f.Value}})
		return m.SetHeaders[len(m.SetHeaders)-1]
	}
	for _, f := range edit.Set {
		option(f).AppendAction = core.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD
	}
	for _, f := range edit.Add {
		option(f).Append = wrapperspb.Bool(true) //nolint:staticcheck // ext_proc reads only this field
	}
	return m
}

func (s *stream) mutationFor(order proxy.Order) *extproc.HeaderMutation {
	set := func(name, value string) { order.Set = append(order.Set, newField(name, value)) }
	set(DestinationKey, strings.Join(order.Addresses, ","))
	if order.Prefix != "" {
		set(":path", order.Prefix+s.path)
	}
	if order.Key != "" {
		set("authorization", "Bearer "+order.Key)
	}
	if !s.managed {
		return mutationOf(order.Edit)
	}
	causes := "connect-failure"
	if order.RetryOnStatus {
		causes += ",retriable-status-codes"
	}
	if order.RetryOnReset {
		causes += ",reset"
	}
	set("x-envoy-retry-on", causes)
	set("x-envoy-max-retries", strconv.Itoa(len(order.Addresses)-1))
	return mutationOf(order.Edit)
}

func (s *stream) metadataFor(order proxy.Order) *structpb.Struct {
	fields := map[string]*structpb.Value{DestinationKey: structpb.NewStringValue(strings.Join(order.Addresses, ","))}
	if s.managed {
		fields[ModelKey] = structpb.NewStringValue(strings.ToValidUTF8(order.Model, "?"))
	}
	return &structpb.Struct{Fields: map[string]*structpb.Value{Namespace: structpb.NewStructValue(&structpb.Struct{Fields: fields})}}
}
