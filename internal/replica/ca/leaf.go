package ca

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math/big"
	"net/url"
	"slices"
	"time"
)

// A leafTemplate makes the certificates of workloads from one that crypto/x509 has made, by
// replacing what differs. x509.CreateCertificate would encode all of it again and verify its own
// signature, which with an ECDSA key costs more than the signing does.
type leafTemplate struct {
	fields tbsCertificate
	// names is the index of the extension with the subject's alternative names.
	names int
	key   crypto.Signer
	hash  crypto.Hash
}

// A tbsCertificate is the signed part of a certificate, as in section 4.1 of RFC 5280.
type tbsCertificate struct {
	Version            int `asn1:"explicit,tag:0"`
	Serial             *big.Int
	Algorithm, Issuer  asn1.RawValue
	Validity           struct{ NotBefore, NotAfter time.Time }
	Subject, PublicKey asn1.RawValue
	Extensions         []asn1.RawValue `asn1:"explicit,tag:3"`
}

const tagURI = 6

var (
	oidAltNames = asn1.ObjectIdentifier{2, 5, 29, 17}
	// serialLimit keeps a serial number within 20 bytes.
	serialLimit = new(big.Int).Lsh(big.NewInt(1), 159)
	// hashes has those of the algorithms that crypto/x509 chooses for a key. Ed25519 takes none.
	hashes = map[x509.SignatureAlgorithm]crypto.Hash{
		x509.SHA256WithRSA: crypto.SHA256, x509.ECDSAWithSHA256: crypto.SHA256,
		x509.ECDSAWithSHA384: crypto.SHA384, x509.ECDSAWithSHA512: crypto.SHA512,
	}
)

func (s *signer) newLeafTemplate() (*leafTemplate, error) {
	model, err := s.sign(&x509.Certificate{URIs: []*url.URL{spiffe("model", "model", "model")}}, s.key.Public(), time.Now(), 0)
	if err != nil {
		return nil, err
	}
	t := &leafTemplate{key: s.key, hash: hashes[model.SignatureAlgorithm]}
	t.names = slices.IndexFunc(model.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(oidAltNames) })
	_, err = asn1.Unmarshal(model.RawTBSCertificate, &t.fields)
	return t, err
}

// sign returns a certificate in DER.
func (t *leafTemplate) sign(id *url.URL, key crypto.PublicKey, notBefore, notAfter time.Time) (_ []byte, err error) {
	fields := t.fields
	fields.Validity.NotBefore, fields.Validity.NotAfter = notBefore.UTC(), notAfter.UTC()
	if fields.Serial, err = rand.Int(rand.Reader, serialLimit); err != nil {
		return nil, err
	}
	if fields.PublicKey.FullBytes, err = x509.MarshalPKIXPublicKey(key); err != nil {
		return nil, err
	}
	names, err := asn1.Marshal([]asn1.RawValue{{Class: asn1.ClassContextSpecific, Tag: tagURI, Bytes: []byte(id.String())}})
	if err != nil {
		return nil, err
	}
	fields.Extensions = slices.Clone(fields.Extensions)
	// It is critical because the subject is empty.
	if fields.Extensions[t.names].FullBytes, err = asn1.Marshal(pkix.Extension{Id: oidAltNames, Critical: true, Value: names}); err != nil {
		return nil, err
	}
	signed, err := asn1.Marshal(fields)
	if err != nil {
		return nil, err
	}
	signature, err := crypto.SignMessage(t.key, rand.Reader, signed, t.hash)
	if err != nil {
		return nil, err
	}
	return asn1.Marshal(struct {
		Signed, Algorithm asn1.RawValue
		Signature         asn1.BitString
	}{asn1.RawValue{FullBytes: signed}, fields.Algorithm, asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}})
}
