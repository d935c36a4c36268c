package operator

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/pkg/apis/certificates"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

const (
	nodeUser = "system:node:"
	// A kubelet sets this annotation when an external provider supplies its addresses.
	externalAnnotation = "alpha.kubernetes.io/provided-node-ip"
)

// certificates answers the requests of kubelets for serving certificates. Other requests are left to an administrator.
func (o *Operator) certificates() controller.Loop {
	serving := fields.OneTermEqualSelector("spec.signerName", certificatesv1.KubeletServingSignerName)
	client := o.API.CertificatesV1()
	return controller.Loop{
		Name: "certificates",
		Sources: []controller.Source{{
			Client: client.RESTClient(), Resource: "certificatesigningrequests", Example: new(certificatesv1.CertificateSigningRequest), Fields: serving.String(),
		}},
		Sync: func(ctx context.Context) error {
			list, err := client.CertificateSigningRequests().List(ctx, metav1.ListOptions{FieldSelector: serving.String()})
			if err != nil {
				return err
			}
			contents, err := o.Store.Read(ctx)
			if err != nil {
				return err
			}
			var errs []error
			for _, request := range list.Items {
				if len(request.Status.Conditions) > 0 || !strings.HasPrefix(request.Spec.Username, nodeUser) {
					continue
				}
				answer := certificatesv1.CertificateSigningRequestCondition{
					Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "KeelsonOperator",
					Message: "it has only the node's own name and addresses",
				}
				if fault := judge(request.Spec, contents); fault != nil && o.onlyExternal(ctx, request.Spec, contents) {
					continue
				} else if fault != nil {
					answer.Type, answer.Message = certificatesv1.CertificateDenied, fault.Error()
					o.Log.Info(fmt.Sprintf("denied the certificate request %s of %s", request.Name, request.Spec.Username), "error", fault)
				}
				request.Status.Conditions = append(request.Status.Conditions, answer)
				if _, err := client.CertificateSigningRequests().UpdateApproval(ctx, request.Name, &request, metav1.UpdateOptions{}); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
					errs = append(errs, err)
				}
			}
			return errors.Join(errs...)
		},
	}
}

// onlyExternal reports whether a request fails only because of addresses that the Node has from a cloud provider or
// from externalIP. Nothing can verify those addresses, so such a request is left to an administrator.
func (o *Operator) onlyExternal(ctx context.Context, spec certificatesv1.CertificateSigningRequestSpec, contents *store.Contents) bool {
	node, err := o.API.CoreV1().Nodes().Get(ctx, strings.TrimPrefix(spec.Username, nodeUser), metav1.GetOptions{})
	if err != nil || !metav1.HasAnnotation(node.ObjectMeta, externalAnnotation) {
		return false
	}
	var listed []string
	for _, address := range node.Status.Addresses {
		listed = append(listed, address.Address)
	}
	return judge(spec, contents, listed...) == nil
}

// judge checks a request against the store. It does not trust the Node object, whose addresses the kubelet sets.
func judge(spec certificatesv1.CertificateSigningRequestSpec, contents *store.Contents, also ...string) error {
	node, known := contents.Nodes[strings.TrimPrefix(spec.Username, nodeUser)]
	if !known || !slices.Contains(spec.Groups, clusterinfo.IdentityGroup(node.KeyID)) {
		return errors.New("the requester is not a member of the cluster, or was removed from it")
	}
	request, err := certificates.ParseCSR(spec.Request)
	if err != nil {
		return err
	}
	usages := sets.NewString()
	for _, usage := range spec.Usages {
		usages.Insert(string(usage))
	}
	if err := certificates.ValidateKubeletServingCSR(request, usages); err != nil {
		return err
	} else if request.Subject.CommonName != spec.Username {
		return fmt.Errorf("it is for %.100q, and not for the requester", request.Subject.CommonName)
	}
	hosts := slices.Clone(request.DNSNames)
	for _, name := range request.DNSNames {
		if name != node.Name && !slices.Contains(also, name) {
			return fmt.Errorf("%.100q is not the node's name", name)
		}
	}
	for _, ip := range request.IPAddresses {
		if addr, _ := netip.AddrFromSlice(ip); !slices.Contains(node.Addresses, addr.Unmap()) && !slices.Contains(also, ip.String()) {
			return fmt.Errorf("%s is not an address of the node, which has %s", ip, clusterinfo.Join(node.Addresses))
		}
		hosts = append(hosts, ip.String())
	}
	return contents.CheckServing(node, hosts...)
}
